#pragma once

#include "Worker.h"

namespace tcc::cpu {

/// The scalar body of a kernel at some neighbouring points of its space. A value is a vector, or a
/// scalar where the points share it.
class Point {
public:
  /// Values and variables that it lacks come from `outer`.
  Point(Worker &worker, int64_t lanes, const Point *outer = nullptr)
      : worker(worker), b(worker.b), lanes(lanes), outer(outer) {}

  void bind(llvm::StringRef variable, const Expr &coordinates) {
    variables[variable] = coordinates;
  }
  /// A map of the body, in the coordinates that are bound.
  Expr resolve(const Expr &map) const;
  Shape resolve(ShapeRef maps) const;

  /// Emits `op` and whatever it needs that is not there yet. Reductions, scans and products must
  /// have been `set`. What varies within a kernel.segment is left to the sum over that.
  void emit(mlir::Operation *op);
  void emitAll(mlir::Block &body);
  mlir::Value get(mlir::Value value);
  void set(mlir::Value value, mlir::Value computed) { values[value] = computed; }

private:
  mlir::Value find(mlir::Value value) const;
  std::optional<Expr> findVariable(llvm::StringRef name) const;
  Lanes operand(mlir::Value value) { return {b, get(value)}; }
  Lanes clampedTo(mlir::Value integer, const Expr &most);

  mlir::Value compute(mlir::Operation *op);
  mlir::Value computeArithmetic(mlir::Operation *op);
  mlir::Value compute(kernel::RandomOp op);
  mlir::Value compute(kernel::SearchOp op);
  mlir::Value compute(kernel::SegmentSumOp op);

  Worker &worker;
  mlir::ImplicitLocOpBuilder &b;
  int64_t lanes;
  const Point *outer;
  llvm::SmallPtrSet<mlir::Operation *, 4> withinSegments;
  llvm::StringMap<Expr> variables;
  llvm::DenseMap<mlir::Value, mlir::Value> values;
};

/// A guess of the cycles that the body takes for this many points.
Expr cyclesOf(kernel::SpaceOp space, const Expr &points);

} // namespace tcc::cpu
