tcc_add_compiler_library(TccFakeProp
  Autocast.cpp
  Call.cpp
  ControlFlow.cpp
  CustomCall.cpp
  EqualSizes.cpp
  Interpreter.cpp
  Memory.cpp
  Passes.cpp
  RareAliases.cpp
  Verify.cpp
  ZeroGradients.cpp
  LINK TccAten TccOps)
