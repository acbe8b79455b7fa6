tcc_add_compiler_library(TccAutodiff
  Differentiate.cpp
  Sweep.cpp
  LINK TccPrim)
