tcc_add_compiler_library(TccImport Graph.cpp Import.cpp JointGraph.cpp Literals.cpp
                         LostBackward.cpp OldReleases.cpp
                         OutputNames.cpp SourceLocation.cpp Ties.cpp LINK TccAten TccSupport)
