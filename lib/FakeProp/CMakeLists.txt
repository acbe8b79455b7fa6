tcc_add_compiler_library(TccFakeProp
  Autocast.cpp Call.cpp ControlFlow.cpp CustomCall.cpp EqualSizes.cpp RareAliases.cpp Interpreter.cpp Memory.cpp Passes.cpp Verify.cpp
  ZeroGradients.cpp
  LINK TccAten TccOps)
