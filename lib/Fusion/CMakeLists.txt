tcc_add_compiler_library(TccFusion
  Anchors.cpp
  AttentionCalls.cpp
  BodyBuilder.cpp
  Fuse.cpp
  Grouping.cpp
  KernelPlan.cpp
  KernelTable.cpp
  OrderedGraph.cpp
  WriteProduct.cpp
  LINK TccKernel TccAnalysis)
