tcc_add_compiler_library(TccImport
  ControlFlow.cpp CustomOps.cpp Graph.cpp Groups.cpp Import.cpp JointGraph.cpp Literals.cpp
  LostBackward.cpp OldReleases.cpp OutputNames.cpp SizeParser.cpp Sizes.cpp SourceLocation.cpp
  Subclasses.cpp Ties.cpp
  LINK TccAten TccSupport)
