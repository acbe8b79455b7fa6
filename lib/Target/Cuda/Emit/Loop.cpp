#include "Emit/Stages.h"
#include "Spaces.h"

namespace tcc::emit {

/// The chunks of the thread with this number.
static Shape chunksOf(Thread &thread, kernel::SpaceOp space, const Expr &number) {
  std::optional<int64_t> unrollDistance = space.getUnrollDistance();
  if (!unrollDistance)
    return {number};
  int64_t distance = *unrollDistance / space.getVectorWidth();
  // As variables of their own, the two parts show in which half of a pair a point lies.
  Expr pair = thread.variable(thread.value(floorDiv(number, distance)),
                              floorDiv(space.getNumThreadGroups(), distance));
  Expr first = 2 * distance * pair + thread.variable(thread.value(mod(number, distance)), distance);
  return {first, first + distance};
}

static void emitPoints(Thread &thread, kernel::SpaceOp space, const Expr &number,
                       const Point &shared) {
  llvm::SmallVector<Point, 2> points;
  for (const Expr &own : chunksOf(thread, space, number))
    points.emplace_back(thread, space.getVectorWidth(), &shared).bindAcrossLanes("i", own);
  // With all loads ahead of the stores, they are under way together and equal ones merge.
  if (points.size() > 1)
    for (Point &point : points)
      for (auto load : space.getOps<kernel::LoadOp>())
        point.emit(load);
  for (Point &point : points)
    for (mlir::Operation &op : *space.getBody())
      point.emit(&op);
}

void emitLoop(Thread &thread, kernel::SpaceOp space, const Expr &block, const Expr &threads) {
  Expr most = space.getNumThreadGroups();
  if (most == 0)
    return;
  Expr first = block * thread.threadsPerBlock() + thread.threadId();
  thread.when(thread.holds(threads - 1 - first), [&] {
    // An update that is switched off reads nothing either.
    Point shared(thread, 1);
    kernel::StoreOp store = switchedStoreOf(space);
    thread.when(store ? shared.isEnabled(store) : mlir::Value(), [&] {
      if (!space.getSeldom())
        return emitPoints(thread, space, thread.variable(thread.value(first), most), shared);
      thread.loop(first, threads, space.getSeldomThreads(), {},
                  [&](const Expr &number, const Values &) {
                    emitPoints(thread, space, number, shared);
                    return Values();
                  });
    });
  });
}

} // namespace tcc::emit
