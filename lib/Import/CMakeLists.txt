tcc_add_compiler_library(TccImport
  ControlFlow.cpp CustomOps.cpp Examples.cpp Foreach.cpp FunctionClues.cpp GradientClues.cpp
  Graph.cpp Groups.cpp Import.cpp JointGraph.cpp Literals.cpp LostGradients.cpp OldReleases.cpp
  OutputNames.cpp SizeParser.cpp Sizes.cpp SourceLocation.cpp Subclasses.cpp Ties.cpp
  LINK TccAten TccSupport)
