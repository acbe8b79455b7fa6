tcc_add_compiler_library(TccPartition
  Checkpoints.cpp
  FitBudget.cpp
  MinCut.cpp
  Partition.cpp
  Recomputed.cpp
  SavedValues.cpp
  LINK TccAutodiff TccPlanner TccTransforms Boost::headers)
