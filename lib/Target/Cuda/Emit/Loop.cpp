#include "Spaces.h"
#include "Stages.h"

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

/// Its only effect, if that is a store whose guards are the same at all points.
static kernel::StoreOp switchedStoreOf(kernel::SpaceOp space) {
  auto effects =
      llvm::filter_to_vector(llvm::make_pointer_range(*space.getBody()),
                             [](mlir::Operation *op) { return op->getNumResults() == 0; });
  auto store = effects.size() == 1 ? llvm::dyn_cast<kernel::StoreOp>(effects.front()) : nullptr;
  if (!store ||
      llvm::any_of(store.getGuards(), [](const Expr &guard) { return guard.dependsOn("i"); }))
    return nullptr;
  llvm::SetVector<mlir::Value> needed(llvm::from_range, store.getBound());
  for (size_t next = 0; next < needed.size(); ++next) {
    if (mlir::Operation *op = needed[next].getDefiningOp()) {
      if (mentions(op, "i"))
        return nullptr;
      needed.insert_range(op->getOperands());
    }
  }
  return store;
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
