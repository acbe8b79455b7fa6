tcc_add_compiler_library(TccOps
  Activations.cpp Algebra.cpp Argument.cpp Arithmetic.cpp Arrangements.cpp Assertions.cpp
  Attention.cpp Backward.cpp Bessel.cpp Collectives.cpp Convolutions.cpp Copies.cpp
  DataDependent.cpp DeviceValues.cpp Diagonals.cpp Distances.cpp Distributions.cpp Einsum.cpp
  Embeddings.cpp Ensure.cpp Factories.cpp FakeQuantize.cpp Families.cpp Float8Scales.cpp
  FloatParts.cpp Gamma.cpp GivenGradients.cpp GridSampling.cpp Grouped.cpp Indexing.cpp
  Interpolation.cpp Joining.cpp Logic.cpp Losses.cpp MarginLosses.cpp NormGradients.cpp Norms.cpp
  OpTable.cpp Ordering.cpp Patches.cpp Pointwise.cpp Pooling.cpp Products.cpp Promotion.cpp
  PullBack.cpp Quantize.cpp Random.cpp Recurrent.cpp Reductions.cpp Scalars.cpp ScaledProducts.cpp
  Scans.cpp Scattering.cpp Schema.cpp Searching.cpp Selection.cpp Signals.cpp Special.cpp
  Statistics.cpp StorageViews.cpp UnaryMaths.cpp Unique.cpp ViewPath.cpp Views.cpp Windows.cpp
  LINK TccPrim TccSupport)
