// Builds and reads prim.attention.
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

/// Unit attributes by which a prim.attention follows a model that writes attention out.
///
/// With this one, the mask hides no score. Where it is false the product counts as 0, so that the
/// score is the bias alone, as after `masked_fill`. A kernel.attention has it too.
inline constexpr llvm::StringLiteral masksProductsAttribute = "prim.masks_products";
/// With this one, gradients take no output. Softmax's gradient subtracts a weighted mean from each
/// row, which they then sum in f32: from the rounded output it would not cancel an offset.
inline constexpr llvm::StringLiteral sumsWeightsAttribute = "prim.sums_weights";

inline bool masksProducts(mlir::Operation *op) { return op->hasAttr(masksProductsAttribute); }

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
  /// See the attributes above.
  bool masksProducts = false, sumsWeights = false;
};

/// Of a query, a key or a value.
inline Expr headsOf(Tensor x) { return x.rank() > 2 ? x.size(-3) : 1; }

/// Whether there are kernels for these types and sizes.
bool fitsAttention(const Attention &arguments);

/// The output of prim.attention, for any rank from 2 and any head size up to 256.
Tensor attention(const Attention &arguments);

llvm::SmallVector<AttentionResult, 3> resultsOf(AttentionOp op);

/// The type of one result of `op`'s call, without `heads_inner`.
TensorType typeOfResult(AttentionOp op, AttentionResult result);

/// Another result of the same call. Several are concatenated along `axis`.
Tensor sameCall(Builder &b, AttentionOp op, llvm::ArrayRef<AttentionResult> results,
                bool headsInner = false, std::optional<int64_t> axis = std::nullopt);
bool isSameCall(AttentionOp a, AttentionOp b);

/// How many of the M by N scores are not past the diagonal.
Expr visibleScores(const Expr &queries, const Expr &keys, const std::optional<Expr> &diagonal);

} // namespace tcc::prim
