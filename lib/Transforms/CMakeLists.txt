tcc_add_compiler_library(TccTransforms
  ArrangeAttention.cpp AssignLayouts.cpp Choices.cpp Decompose.cpp DeviceSizes.cpp Epilogues.cpp
  Float8.cpp Float8Layers.cpp FoldCoordinates.cpp Formulas.cpp Glob.cpp GuardState.cpp
  KeepChannelsLast.cpp Layout.cpp
  Masks.cpp OrderReductions.cpp PadProducts.cpp PadSizes.cpp Raise.cpp RaiseAttention.cpp
  ReductionSpace.cpp Repeats.cpp Rewrite.cpp SeparateDraws.cpp Simplify.cpp SimplifyAttention.cpp
  Tf32Layout.cpp Tiles.cpp WrittenAttention.cpp
  LINK TccPrim)
