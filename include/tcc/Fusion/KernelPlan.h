// Whether some roots can be one kernel, over which space, and at what cost.
//
// A kernel has one flat position `i` per point. A root as large as the space is computed at `i`.
// In a reduction, a root as large as the result is computed at the place of the result that `i`
// belongs to. So roots can share a kernel exactly when each needs the others at those places.
// A reduction in row tiles shares the space of its rows, and no other member can read its result.
#pragma once

#include "kernel/Kernel.h"
#include "tcc/Analysis/ReductionSpace.h"
#include "tcc/Target/Target.h"

#include "llvm/ADT/DenseSet.h"

#include <variant>

namespace tcc::fusion {

/// The ops that are computed once each; see lib/Fusion/Roots.h.
using Roots = llvm::DenseSet<mlir::Operation *>;

/// One way in which a body reads a stored value.
struct Read {
  mlir::Value source;
  /// Absent if it depends on data.
  std::optional<Expr> address;
  /// How many different elements, at most.
  Expr elements;
};

inline Expr flatPosition(const Expr &points) { return Expr::index("i", points); }

/// A root, with what it reads at the flat position `i` of its domain.
struct Node {
  Node(mlir::Operation *op, const Roots &roots);

  /// Only a call may have several results, and a call joins no kernel.
  mlir::Value result() const { return op->getResult(0); }
  /// Says that the result is the new value of the argument `state`.
  void updates(mlir::Value state);
  bool worksInPlace() const { return overwritten || llvm::isa<prim::UpdateSliceOp>(op); }
  /// How many rows give one of its result, if it is a reduction in row tiles.
  std::optional<int64_t> rowTile() const;
  /// Whether most calls switch its writes off.
  bool isSeldom() const;
  bool isLibraryCall() const { return llvm::isa<prim::Call>(op); }

  mlir::Operation *op;
  Expr points;
  /// Where an elementwise root writes.
  Expr address;
  std::optional<ReductionSpace> space;
  llvm::SmallVector<Read, 2> reads;
  Shape conditions;
  int64_t operations = 0;
  llvm::SmallVector<Node *, 2> readers;
  bool isReturned = false;
  /// The state whose new value it is, if it reads each element of that only to compute the same
  /// element.
  mlir::Value overwritten;
};

/// The attributes of a kernel.space, which the target chooses.
struct Schedule {
  kernel::Kind kind = kernel::Kind::Loop;
  Shape sizes;
  int64_t vectorWidth = 1, threadsPerReduction = 1;
  std::optional<int64_t> unrollDistance, rowTile;
  bool peeled = false, seldom = false;
  /// The vector width that it would have, if that divided its last size.
  int64_t maxVectorWidth = 1;
};

class KernelPlan {
public:
  /// The plan for `members`, which are in program order, or why there is none.
  static std::variant<KernelPlan, const char *> of(llvm::SmallVector<Node *> members,
                                                   const Target &target);

  llvm::ArrayRef<Node *> members() const { return nodes; }
  const std::optional<ReductionSpace> &reduction() const { return space; }
  /// How many rows a block takes, if a member sums down their columns.
  std::optional<int64_t> rowTile() const;

  /// Whether the member's result is needed outside the kernel.
  bool stores(const Node *member) const;
  /// The bytes that it reads and writes, each element once.
  Expr bytes() const;

  /// How many points its space has.
  const Expr &points() const { return numPoints; }
  /// Of the matrix that a member writes the transpose of.
  std::optional<ShapeRef> transposedSizes() const;
  /// The reads from memory, each way of reading a buffer once.
  llvm::SmallVector<const Read *> distinctReads() const;

  /// Where a member is computed, and where its result goes, in terms of the schedule's variables.
  Expr domainPosition(const Node *member, const Schedule &schedule) const;
  Expr resultPosition(const Node *member, const Schedule &schedule) const;

private:
  const char *whyIllegal(const Target &target) const;
  /// Whether another member reads the base of a prim.update_slice elsewhere than that writes.
  bool readsAroundSlice(const Node *update) const;
  const Node *memberWith(mlir::Value result) const;
  Expr keptPosition(const Expr &position) const;
  Expr keptPosition(const Schedule &schedule) const;

  llvm::SmallVector<Node *> nodes;
  std::optional<ReductionSpace> space;
  Expr numPoints;
};

} // namespace tcc::fusion
