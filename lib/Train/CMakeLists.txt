tcc_add_compiler_library(TccTrain
  BuildStep.cpp ChunkedLoss.cpp Denominators.cpp DifferentiateLoss.cpp FitBudget.cpp Freeze.cpp
  LossParts.cpp Optimizer.cpp Replicate.cpp Samples.cpp UpdateParameters.cpp UpdateRule.cpp
  Weighing.cpp
  LINK TccAutodiff TccFusion TccOps TccPlanner)
target_compile_options(TccTrain PRIVATE -Wno-deprecated-declarations) # As for TccPlanner.
