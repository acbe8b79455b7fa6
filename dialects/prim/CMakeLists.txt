tcc_add_dialect(Prim prim
  Arithmetic.cpp
  Attention.cpp
  Collective.cpp
  Composites.cpp
  ControlFlow.cpp
  Convolution.cpp
  Custom.cpp
  Float8.cpp
  Functions.cpp
  GivenBackward.cpp
  Guards.cpp
  Indexing.cpp
  Movement.cpp
  Port.cpp
  Prim.cpp
  PrimOps.cpp
  Reductions.cpp
  Rewrite.cpp
  Rules.cpp
  Sorting.cpp
  Sources.cpp
  Special.cpp
  LINK TccSymbolic)
