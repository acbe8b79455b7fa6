#pragma once

#include "Point.h"
#include "ThreadGroup.h"

namespace tcc::emit {

inline ThreadGroup threadGroupOf(Thread &thread, kernel::SpaceOp space) {
  return {thread, space.getThreadsPerReduction(), space.getKind() == kernel::Kind::Column};
}

/// A thread group's place in a space of [outer, length] or [outer, length, columns].
struct Placement {
  /// The block's thread groups take neighbouring places, from `first`.
  Placement(Thread &thread, kernel::SpaceOp space, const Expr &first)
      : group(threadGroupOf(thread, space)), outer(thread, space.getVectorWidth()),
        number(first + group.number()) {
    exists = thread.holds(space.getNumThreadGroups() - 1 - number);
    number = thread.clamp(number, space.getNumThreadGroups());
    if (space.getKind() == kernel::Kind::Row) {
      outer.bind("o", number);
      return;
    }
    ShapeRef sizes = space.getSizes();
    Index index = delinearize(number, {sizes[0], floorDiv(sizes[2], space.getVectorWidth())});
    outer.bind("o", index[0]);
    outer.bindAcrossLanes("c", index[1]);
  }

  ThreadGroup group;
  /// Holds what does not depend on `r`.
  Point outer;
  Expr number;
  mlir::Value exists;
};

} // namespace tcc::emit
