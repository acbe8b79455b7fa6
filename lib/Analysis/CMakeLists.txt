tcc_add_compiler_library(TccAnalysis
  Choices.cpp
  DeviceSizes.cpp
  Formulas.cpp
  Layout.cpp
  Repeats.cpp
  LINK TccPrim)
