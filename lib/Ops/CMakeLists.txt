tcc_add_compiler_library(TccOps
  Argument.cpp Families.cpp OpTable.cpp Promotion.cpp Schema.cpp ViewPath.cpp
  Assertions.cpp Copies.cpp Views.cpp
  Activations.cpp Arithmetic.cpp Attention.cpp Backward.cpp
  Einsum.cpp Factories.cpp Indexing.cpp Joining.cpp
  Logic.cpp Losses.cpp Norms.cpp Pointwise.cpp Products.cpp Random.cpp Reductions.cpp Selection.cpp
  UnaryMaths.cpp
  Algebra.cpp Arrangements.cpp Bessel.cpp FloatParts.cpp Gamma.cpp Special.cpp
  GridSampling.cpp Interpolation.cpp NormGradients.cpp Patches.cpp Pooling.cpp PullBack.cpp
  Recurrent.cpp Windows.cpp
  Diagonals.cpp Distances.cpp Distributions.cpp Embeddings.cpp MarginLosses.cpp
  Ordering.cpp Scans.cpp Scattering.cpp Searching.cpp Statistics.cpp
  LINK TccPrim TccSupport)
