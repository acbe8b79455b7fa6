// Builds and reads prim.attention and prim.attention_backward.
#pragma once

#include "prim/Tensor.h"

namespace tcc::prim {

/// What prim.attention's `tiles` say of a square of scores. With no bit set, it is skipped.
struct AttentionTile {
  static constexpr int64_t size = 64;
  /// Some score in it counts.
  static constexpr int64_t live = 1;
  /// The mask hides some score in it.
  static constexpr int64_t masked = 2;
  /// The bias is not zero in it.
  static constexpr int64_t biased = 4;
};

/// The arguments of `attention`. Only the first three are needed.
struct Attention {
  /// [batch..., H, M, D], [batch..., G, N, D] and [batch..., G, N, E]. Batches broadcast.
  Tensor query, key, value;
  /// Each broadcasts to [batch..., H, M, N].
  Tensor mask = {}, bias = {};
  double scale = 1;
  std::optional<Expr> diagonal = std::nullopt;
  /// The probability of dropping a weight, and where the random numbers come from; see prim.random.
  double dropout = 0;
  Tensor state = {};
  int64_t draw = 0;
  /// See prim.attention. With these it follows a model that writes attention out.
  bool masksProducts = false, sumsWeights = false;
};

/// Of a query, a key or a value.
inline Expr headsOf(Tensor x) { return x.rank() > 2 ? x.size(-3) : 1; }

/// Whether there are kernels for these types and sizes, which beat two matmuls around a softmax.
bool fitsAttention(const Attention &arguments);

/// The output of prim.attention, for any rank from 2 and any head size up to 256.
Tensor attention(const Attention &arguments);

/// The type of the output, with its heads outer.
TensorType outputType(AttentionCall op);

/// The numbers by which prim.attention_backward names its gradients.
struct AttentionGradient {
  static constexpr int64_t query = 0, key = 1, value = 2, bias = 3;
};

/// The type of one of those gradients, with its heads outer.
TensorType gradientType(AttentionCall op, int64_t gradient);

/// The gradients in one result of `op`, in their order there.
llvm::SmallVector<int64_t, 3> gradientsIn(AttentionBackwardOp op, unsigned result);
/// The result that holds a gradient.
mlir::Value resultWith(AttentionBackwardOp op, int64_t gradient);

/// A copy of `op` whose gradients have other layouts.
AttentionBackwardOp withLayouts(Builder &b, AttentionBackwardOp op,
                                llvm::ArrayRef<int64_t> headsInner,
                                llvm::ArrayRef<int64_t> joint = {},
                                std::optional<int64_t> axis = std::nullopt);

/// Whether it is plain or causal attention in 16 bits. Its sizes must be static, since a library
/// compiles a kernel for each.
bool suitsLibraries(AttentionCall op);

/// Whether the kernels can sum the rows of this result as they write it.
bool canSumRows(AttentionBackwardOp op, unsigned result);
/// A copy of `op` that does so for these results.
AttentionBackwardOp withSums(Builder &b, AttentionBackwardOp op, llvm::ArrayRef<int64_t> summed);

/// How many of the M by N scores are not past the diagonal.
Expr visibleScores(const Expr &queries, const Expr &keys, const std::optional<Expr> &diagonal);

} // namespace tcc::prim
