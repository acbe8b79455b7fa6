tcc_add_compiler_library(TccEmit
  ColumnTotals.cpp Emit.cpp Indices.cpp Loop.cpp NarrowIndices.cpp Philox.cpp Point.cpp Reduction.cpp
  Stages.cpp Team.cpp Thread.cpp Tile.cpp Transpose.cpp
  Attention/Bias.cpp Attention/Block.cpp Attention/Dropout.cpp Attention/Forward.cpp
  Attention/KeyValue.cpp Attention/Query.cpp Attention/Scores.cpp Attention/Tile.cpp
  Attention/Warp.cpp
  LINK TccKernel)
