tcc_add_compiler_library(TccTransforms
  ArrangeAttention.cpp AssignLayouts.cpp Choices.cpp Decompose.cpp Epilogues.cpp FoldCoordinates.cpp
  Formulas.cpp Masks.cpp OrderReductions.cpp PadProducts.cpp Raise.cpp RaiseAttention.cpp
  Repeats.cpp Rewrite.cpp SeparateDraws.cpp Simplify.cpp SimplifyAttention.cpp Tiles.cpp
  WrittenAttention.cpp
  LINK TccPrim)
