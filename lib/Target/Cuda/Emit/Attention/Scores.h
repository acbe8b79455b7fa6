// A warp's scores at one step, and what the backward parts derive from them. Every part computes
// them with the same operations, so that backward finds the very maximum that forward stored.
#pragma once

#include "Dropout.h"

namespace tcc::emit::attention {

/// What forward and the `query` part found for each query. An entry may repeat along the keys.
struct QueryTotals {
  Fragments maximum, logSum, delta;
};

class Scores {
public:
  explicit Scores(Block &block);

  Dropout dropout;

  /// Scaled and biased, and -inf where hidden. `rows` are the queries, or the keys if transposed.
  Fragments compute(const Step &step, const LeftOperand &rows);
  /// The exponential of `score - maximum`, over 2 to the `logSum` if there is one.
  mlir::Value exponential(mlir::Value score, mlir::Value maximum, mlir::Value logSum = nullptr);

  /// From shared memory if transposed, else from global memory.
  QueryTotals loadTotals(const Step &step, bool withDelta);
  /// The softmax, before dropout.
  Fragments weights(const Fragments &scores, const QueryTotals &totals);
  /// Zero where dropped. Multiplying by the dropout's factor is left to the result.
  Fragments dropped(const Fragments &weights, const Fragments &kept);
  /// The gradient of the scores. `rows` are the output's gradient, or the values if transposed.
  Fragments gradient(const Step &step, const Fragments &weights, const Fragments &kept,
                     const LeftOperand &rows, const QueryTotals &totals);

  /// The products or their gradient, with zeros where a mask of products takes them out.
  Fragments ofProducts(Fragments matrix, const Step &step);

  /// Adds `matrix`, rounded, times the streamed tile `role` to `sum`.
  void accumulate(Fragments &sum, const Fragments &matrix, Role role, const Step &step);

private:
  Fragments product(const LeftOperand &rows, int64_t depth, Role columns, const Step &step);
  /// The mask or the bias, laid out as the scores are.
  Fragments load(Role role, const Step &step);
  void fillMasked(Fragments &matrix, const Step &step, double number);
  void hideEdges(Fragments &scores, const Step &step);
  void updateIf(mlir::Value condition, Fragments &scores, llvm::function_ref<Fragments()> updated);

  Block &block;
  Warp &warp;
  /// Without a bias, log2(e) is folded into the scale. A bias near the lowest f32 would overflow.
  bool isInBaseTwo;
};

} // namespace tcc::emit::attention
