// A block takes a square tile of (a, c). Loads that are contiguous in `a` go through shared memory,
// read with threads along `a` and used with threads along `c`, so that all accesses coalesce.
#include "Spaces.h"

using namespace mlir;

namespace tcc::emit {

static bool isContiguousAcross(kernel::LoadOp load) {
  Expr rest = load.getMap() - Expr::symbol("a");
  return load.getGuards().empty() && load.getBound().empty() && !rest.dependsOn("a") &&
         rest.dependsOn("c");
}

void emitTranspose(Thread &thread, kernel::SpaceOp space, const Expr &block) {
  constexpr int64_t side = kernel::SpaceOp::tileSize;
  constexpr int64_t paddedSide = side + 1; // A column then touches every bank once.
  constexpr size_t mostTiles = 4;
  ShapeRef sizes = space.getSizes();
  Index tile =
      delinearize(block, {sizes[0], ceilDiv(sizes[1], side), sizes[2], ceilDiv(sizes[3], side)});
  auto pointAt = [&](const Expr &across, const Expr &along) {
    Point point(thread, 1);
    point.bind("o", tile[0]);
    point.bind("a", thread.clamp(tile[1] * side + across, sizes[1]));
    point.bind("m", tile[2]);
    point.bind("c", thread.clamp(tile[3] * side + along, sizes[3]));
    return point;
  };
  SmallVector<std::pair<kernel::LoadOp, Value>> tiles;
  for (auto load : space.getOps<kernel::LoadOp>())
    if (isContiguousAcross(load) && tiles.size() < mostTiles)
      tiles.emplace_back(load, thread.sharedArray(load.getType(), side * paddedSide));

  Expr fast = mod(thread.threadId(), side);
  auto forEachRow = [&](llvm::function_ref<void(const Expr &slow)> visit) {
    for (int64_t first = 0; first < side; first += thread.threadsPerBlock() / side)
      visit(floorDiv(thread.threadId(), side) + first);
  };
  forEachRow([&](const Expr &slow) {
    Point point = pointAt(fast, slow);
    for (auto [load, array] : tiles)
      thread.store(point.get(load), array, slow * paddedSide + fast);
  });
  thread.barrier();
  forEachRow([&](const Expr &slow) {
    Point point = pointAt(slow, fast);
    for (auto [load, array] : tiles)
      point.set(load, {thread.load(array, load.getType(), fast * paddedSide + slow).front()});
    Value exists =
        thread.holds({sizes[1] - 1 - tile[1] * side - slow, sizes[3] - 1 - tile[3] * side - fast});
    for (Operation &op : *space.getBody())
      point.emit(&op, exists);
  });
}

} // namespace tcc::emit
