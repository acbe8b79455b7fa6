// Finds attention that a model writes out as a matmul, a softmax and a matmul.
#pragma once

#include "tcc/Analysis/Choices.h"

namespace tcc {

/// One thing that is done to the scores before the softmax.
struct ScoreStep {
  enum class Kind : uint8_t { Scale, Add, Fill };
  Kind kind;
  /// The factor, or what is filled in.
  double number = 0;
  /// The addend, or where the scores are kept. It has the sizes of the scores.
  prim::Tensor operand = {};
};

struct WrittenAttention {
  /// [B, H, M, D], [B, G, N, D] and [B, G, N, E], of one 16-bit type.
  prim::Tensor query, key, value;
  /// In order, from the first matmul.
  llvm::SmallVector<ScoreStep> steps;
  prim::SoftmaxOp softmax;
  /// Null without dropout.
  prim::RandomOp random;
  double dropout = 0;
  /// The model widens queries and keys to f32 for their matmul.
  bool hasWideMatmul = false;
};

/// The attention that `matmul` ends, if nothing else reads its scores or weights, and the kernels
/// would compute nothing in a narrower type. With `transposed`, the weights are the right operand
/// and `matmul` is the output's transpose.
std::optional<WrittenAttention> matchAttention(prim::Builder &b, Choices &choices,
                                               prim::MatmulOp matmul, bool transposed);

} // namespace tcc
