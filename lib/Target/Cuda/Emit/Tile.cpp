// A thread holds a few rows of its lanes, so it can store them by rows and by columns with no
// shared memory. A warp is 8 threads down and 4 across: with one-byte elements, 4 rows and 8 lanes,
// both kinds of store fill whole sectors.
#include "Spaces.h"

using namespace mlir;

namespace tcc::emit {

static constexpr int64_t rows = kernel::SpaceOp::tileRows;

static Expr addressAt(kernel::StoreOp store, const Expr &row, const Expr &column) {
  return store.getMap().substitute([&](const Atom &symbol) -> std::optional<Expr> {
    if (symbol.name == "r" || symbol.name == "c")
      return symbol.name == "r" ? row : column;
    return std::nullopt;
  });
}

/// Whether the rows of a thread are aligned neighbours in what it writes.
static bool storesColumns(kernel::StoreOp store) {
  Expr rest = store.getMap() - Expr::symbol("r");
  return store.getBound().empty() && !rest.dependsOn("r") && rest.knownDivisor() % rows == 0 &&
         storedBytes(store.getValue().getType()) * rows <= 16;
}

void emitTile(Thread &thread, kernel::SpaceOp space, const Expr &block) {
  constexpr int64_t side = kernel::SpaceOp::tileThreads, down = 8, across = warpSize / down;
  int64_t vectorWidth = space.getVectorWidth();
  Expr bands = floorDiv(space.getSizes()[0], rows),
       chunks = floorDiv(space.getSizes()[1], vectorWidth);
  if (bands * chunks == 0)
    return;
  Index tile = delinearize(block, {ceilDiv(bands, side), ceilDiv(chunks, side)});
  Index place = delinearize(thread.threadId(), {side / down, side / across, down, across});
  Expr rowTile = tile[0] * side + place[0] * down + place[2];
  Expr chunk = tile[1] * side + place[1] * across + place[3];

  thread.when(thread.holds({bands - 1 - rowTile, chunks - 1 - chunk}), [&] {
    Expr firstRow = thread.variable(thread.value(rowTile), bands) * rows;
    Expr ownChunk = thread.variable(thread.value(chunk), chunks);
    SmallVector<Point, rows> points;
    for (int64_t row : llvm::seq(rows)) {
      Point &point = points.emplace_back(thread, vectorWidth);
      point.bind("r", firstRow + row);
      point.bindAcrossLanes("c", ownChunk);
      for (auto load : space.getOps<kernel::LoadOp>())
        point.emit(load);
    }
    auto byColumns = llvm::filter_to_vector(space.getOps<kernel::StoreOp>(), storesColumns);
    for (Point &point : points)
      for (Operation &op : *space.getBody())
        if (!llvm::is_contained(byColumns, dyn_cast<kernel::StoreOp>(op)))
          point.emit(&op);
    for (kernel::StoreOp store : byColumns) {
      for (int64_t lane : llvm::seq(vectorWidth)) {
        auto column = llvm::map_to_vector(
            points, [&](Point &point) { return point.get(store.getValue()).at(lane); });
        thread.store(column, thread.pointerTo(store.getBuffer()),
                     addressAt(store, firstRow, ownChunk * vectorWidth + lane));
      }
    }
  });
}

} // namespace tcc::emit
