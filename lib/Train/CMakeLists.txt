tcc_add_compiler_library(TccTrain
  BuildStep.cpp ChunkedLoss.cpp DifferentiateLoss.cpp FitBudget.cpp Freeze.cpp Optimizer.cpp
  Replicate.cpp UpdateParameters.cpp UpdateRule.cpp
  LINK TccAutodiff TccFusion TccPlanner)
target_compile_options(TccTrain PRIVATE -Wno-deprecated-declarations) # As for TccPlanner.
