tcc_add_compiler_library(TccDistributed
  Buckets.cpp
  Replicate.cpp
  LINK TccKernel TccTrain)
