tcc_add_compiler_library(TccAutodiff
  Checkpoints.cpp Differentiate.cpp MinCut.cpp Partition.cpp Recomputed.cpp SavedValues.cpp Sweep.cpp
  LINK TccTransforms Boost::headers)
