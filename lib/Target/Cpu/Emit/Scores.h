// What the kernels of attention share: a square of scores, and the tiles that make and use it.
#pragma once

#include "Tile.h"
#include "prim/Attention.h"

namespace tcc::cpu {

/// A task *owns* 64 queries, or for the gradients of keys, values and bias 64 keys. Those lie along
/// the lanes of every vector, so a softmax needs no sum across lanes. The *others* stream past, 64
/// at a time, and each is a row. All scratch arrays are f32.
class Scores {
public:
  using Role = kernel::TensorRole;
  static constexpr int64_t side = prim::AttentionTile::size;

  Scores(Worker &worker, kernel::AttentionOp op);

  /// Where the square lies. The emitters move it.
  Expr batch, head, firstOwn, firstOther;
  const bool ownsKeys;
  /// Of each vector.
  const int64_t lanes;

  bool has(Role role) { return op.find(role) != nullptr; }
  Expr numOwn() const { return min(ownSize - firstOwn, side); }
  Expr numOthers() const { return min(otherSize - firstOther, side); }

  /// An array with this many rows of `side` columns.
  Array allocate(int64_t rows);
  void clear(Array array, int64_t rows);
  /// The task's own rows of a tensor, as the columns of an array.
  void loadOwn(Role role, Array to);
  void storeOwn(Array from, Role role,
                llvm::function_ref<Lanes(const Expr &columns, int64_t lanes)> factor);
  /// The others' rows of a tensor, dense.
  Array loadOthers(Role role);
  /// Gives each pair of an other and an own the product of their rows of a tensor of this role.
  void multiply(Array others, Array own, Role role, Array products);
  /// Adds to each own column of `totals` the others' rows, each times its weight.
  void accumulate(Array others, Array weights, Role role, Array totals);

  /// Sets `firstOther` to each square in turn that has a score that counts.
  void forEachSquare(llvm::function_ref<void()> body);
  /// Null if it always has one.
  mlir::Value isLive();
  void forEachVector(llvm::function_ref<void(const Expr &columns)> body);

  /// One number for each query of a pair: a statistic, or delta.
  Lanes loadOfQuery(Role role, const Expr &row, const Expr &columns, int64_t which = 0);
  void storeOfQuery(Lanes value, Role role, const Expr &columns, int64_t which = 0);
  void storeOfScores(Lanes value, Role role, const Expr &row, const Expr &columns);
  /// Scaled, biased and masked.
  Lanes scoreOf(Lanes product, const Expr &row, const Expr &columns);
  /// Zero where the mask zeroes the product.
  Lanes ofProduct(Lanes x, const Expr &row, const Expr &columns);

  /// Draws the random numbers of the square, if there is dropout.
  void draw();
  /// Zero where the weight is dropped.
  Lanes kept(Lanes x, const Expr &row, const Expr &columns);
  /// What the weights that are kept are multiplied by.
  double keptFactor();

private:
  int64_t widthOf(Role role);
  Array arrayOf(Role role) { return worker.arrayOf(op.find(role).getBuffer()); }
  Expr positionOf(Role role, const Expr &row, const Expr &column);
  /// The query and the key of a pair, in the whole tensor.
  std::pair<Expr, Expr> pairOf(const Expr &row, const Expr &columns) const;
  Shape guardsOf(const Expr &columns) const;
  Lanes loadOfScores(Role role, const Expr &row, const Expr &columns);
  void multiplyInto(Array result, const Expr &rows, const Expr &terms, Array right, bool adds,
                    llvm::function_ref<Lanes(const Expr &row, const Expr &term)> left);

  Worker &worker;
  kernel::AttentionOp op;
  Expr ownSize, otherSize;
  Array draws;
};

} // namespace tcc::cpu
