tcc_add_compiler_library(TccImport CustomOps.cpp ControlFlow.cpp Graph.cpp Import.cpp Literals.cpp LostBackward.cpp
                         OutputNames.cpp SizeParser.cpp Sizes.cpp SourceLocation.cpp Ties.cpp LINK TccAten TccSupport)
