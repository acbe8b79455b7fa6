tcc_add_compiler_library(TccImport Graph.cpp Import.cpp Literals.cpp LostBackward.cpp
                         OutputNames.cpp SourceLocation.cpp Ties.cpp LINK TccAten TccSupport)
