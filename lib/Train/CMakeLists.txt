tcc_add_compiler_library(TccTrain
  BuildStep.cpp
  ChunkedLoss.cpp
  Denominators.cpp
  DifferentiateLoss.cpp
  Freeze.cpp
  LossParts.cpp
  Optimizer.cpp
  Samples.cpp
  UpdateParameters.cpp
  UpdateRule.cpp
  Weighing.cpp
  LINK TccAutodiff TccFusion TccOps TccPartition)
