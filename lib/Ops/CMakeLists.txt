tcc_add_compiler_library(TccOps
  Argument.cpp Ensure.cpp Families.cpp OpTable.cpp Promotion.cpp Schema.cpp ViewPath.cpp
  Assertions.cpp Copies.cpp Scalars.cpp Views.cpp
  Activations.cpp Arithmetic.cpp Attention.cpp DataDependent.cpp DeviceValues.cpp
  Einsum.cpp Factories.cpp Indexing.cpp Joining.cpp
  Logic.cpp Losses.cpp Norms.cpp Pointwise.cpp Products.cpp Random.cpp Reductions.cpp Selection.cpp
  Convolutions.cpp UnaryMaths.cpp
  LINK TccPrim TccSupport)
