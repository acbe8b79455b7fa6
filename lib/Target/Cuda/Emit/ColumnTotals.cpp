#include "ColumnTotals.h"

#include "tcc/Support/Error.h"

using namespace mlir;

namespace tcc::emit {

ColumnTotals::ColumnTotals(Thread &thread, kernel::SpaceOp space, const ThreadGroup &group)
    : thread(thread), group(group), ops(space.getOps<kernel::AccumulateOp>()),
      length(space.getSizes()[1].constantTerm()), vectorWidth(space.getVectorWidth()),
      chunks(llvm::divideCeilSigned(length, vectorWidth * group.size())),
      width(std::min<int64_t>(vectorWidth, 4)) {
  for (kernel::AccumulateOp op : ops) {
    Type type = op.getValue().getType();
    require(storedBytes(type) == 4 && type == op.getBuffer().getType().getElementType(),
            "a row tile accumulates 32-bit values, into a buffer of their type");
    totals.append(chunks * vectorWidth, identityOf(thread.b, op.getCombiner(), type));
  }
}

MutableArrayRef<Value> ColumnTotals::totalsOf(kernel::AccumulateOp op) {
  int64_t each = chunks * vectorWidth;
  return MutableArrayRef<Value>(totals).slice((llvm::find(ops, op) - ops.begin()) * each, each);
}

void ColumnTotals::add(kernel::AccumulateOp op, int64_t chunk, const PerLane<Value> &terms,
                       Value exists) {
  for (auto [lane, total] : llvm::enumerate(totalsOf(op).slice(chunk * vectorWidth, vectorWidth)))
    total =
        thread.choose(exists, combine(thread.b, op.getCombiner(), total, terms.at(lane)), total);
}

int64_t ColumnTotals::pitch() const {
  // Neighbouring threads read the two halves of a chunk, which the padding puts in other banks.
  return thread.threadsPerBlock() + (vectorWidth > width ? 4 : 0);
}

void ColumnTotals::store(const Expr &rowTile) {
  if (group.groupsPerBlock() == 1 || ops.empty()) {
    for (kernel::AccumulateOp op : ops)
      storeOwn(op, rowTile);
    return;
  }
  Value shared = thread.sharedArray(thread.b.getI32Type(), chunks * vectorWidth * pitch());
  for (kernel::AccumulateOp op : ops) {
    if (op != ops.front())
      thread.barrier();
    storeCombined(op, rowTile, shared);
  }
}

void ColumnTotals::storeOwn(kernel::AccumulateOp op, const Expr &rowTile) {
  for (int64_t chunk : llvm::seq(chunks)) {
    Expr column = (chunk * group.size() + group.member()) * vectorWidth;
    thread.when(thread.holds(length - 1 - column), [&] {
      for (int64_t lane = 0; lane < vectorWidth; lane += width)
        thread.store(totalsOf(op).slice(chunk * vectorWidth + lane, width),
                     thread.pointerTo(op.getBuffer()), rowTile * length + column + lane);
    });
  }
}

void ColumnTotals::storeCombined(kernel::AccumulateOp op, const Expr &rowTile, Value shared) {
  for (int64_t vector : llvm::seq(chunks * vectorWidth / width))
    thread.store(totalsOf(op).slice(vector * width, width), shared,
                 (vector * pitch() + thread.threadId()) * width);
  thread.barrier();
  for (int64_t first = 0; first < length / width; first += thread.threadsPerBlock()) {
    Expr position = first + thread.threadId();
    thread.when(thread.holds(length / width - 1 - position), [&] {
      Index place = {floorDiv(position, group.size() * vectorWidth / width),
                     mod(floorDiv(position, vectorWidth / width), group.size()),
                     mod(position, vectorWidth / width)};
      Expr slot = (place[0] * (vectorWidth / width) + place[2]) * pitch() + place[1];
      SmallVector<Values> columns(width);
      for (int64_t number : llvm::seq(group.groupsPerBlock()))
        for (auto [column, part] :
             llvm::zip_equal(columns, thread.load(shared, op.getValue().getType(),
                                                  (slot + number * group.size()) * width, width)))
          column.push_back(part);
      auto results = llvm::map_to_vector(columns, [&](const Values &column) {
        return combinePairwise(thread.b, op.getCombiner(), column);
      });
      thread.store(results, thread.pointerTo(op.getBuffer()), rowTile * length + position * width);
    });
  }
}

} // namespace tcc::emit
