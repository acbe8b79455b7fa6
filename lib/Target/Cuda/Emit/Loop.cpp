#include "Spaces.h"

namespace tcc::emit {

/// Points the first instance's buffers at those of the instance that this block belongs to. Returns
/// the block's number within that instance, and how many chunks it has.
static std::pair<Expr, Expr> enterInstance(Thread &thread, kernel::FuncOp kernel, int64_t lanes,
                                           llvm::ArrayRef<int64_t> pack) {
  mlir::Type word = thread.b.getI32Type();
  auto inputs = kernel.getBody()->getArguments().take_front(kernel.getNumInputs());
  auto outputs = kernel.getBody()->getArguments().drop_front(kernel.getNumInputs());
  mlir::Value block = thread.value(thread.blockId(), word);
  mlir::Value chunks = thread.value(pack.front() / lanes, word);
  int64_t firstBlock = 0;
  for (size_t instance = 1; instance < pack.size(); ++instance) {
    firstBlock += kernel.getBlocksFor(pack[instance - 1]);
    mlir::Value reached = thread.holds(thread.blockId() - firstBlock);
    auto choose = [&](mlir::Value own, mlir::Value earlier) -> mlir::Value {
      return mlir::arith::SelectOp::create(thread.b, reached, own, earlier);
    };
    block = choose(thread.value(thread.blockId() - firstBlock, word), block);
    chunks = choose(thread.value(pack[instance] / lanes, word), chunks);
    for (auto buffers : {inputs, outputs}) {
      size_t each = buffers.size() / pack.size();
      for (auto [first, own] :
           llvm::zip_equal(buffers.take_front(each), buffers.slice(instance * each, each)))
        thread.setPointerTo(first, choose(thread.pointerTo(own), thread.pointerTo(first)));
    }
  }
  int64_t largest = *llvm::max_element(pack);
  return {thread.variable(block, kernel.getBlocksFor(largest)),
          thread.variable(chunks, largest / lanes + 1)};
}

/// The chunks of the thread with this number.
static Shape chunksOf(Thread &thread, kernel::SpaceOp space, const Expr &number) {
  std::optional<int64_t> twin = space.getTwin();
  if (!twin)
    return {number};
  int64_t distance = *twin / space.getLanes();
  // As variables of their own, the two parts show in which half of a pair a point lies.
  Expr pair = thread.variable(thread.value(floorDiv(number, distance)),
                              floorDiv(space.getNumTeams(), distance));
  Expr first = 2 * distance * pair + thread.variable(thread.value(mod(number, distance)), distance);
  return {first, first + distance};
}

void emitLoop(Thread &thread, kernel::SpaceOp space, const Expr &block) {
  Expr most = space.getNumTeams();
  if (most == 0)
    return;
  auto kernel = space->getParentOfType<kernel::FuncOp>();
  std::optional<llvm::ArrayRef<int64_t>> pack = kernel.getPack();
  auto [ownBlock, chunks] =
      pack ? enterInstance(thread, kernel, space.getLanes(), *pack) : std::pair(block, most);
  Expr chunk = ownBlock * thread.threadsPerBlock() + thread.threadId();
  thread.when(thread.holds(chunks - 1 - chunk), [&] {
    llvm::SmallVector<Point, 2> points;
    for (const Expr &own : chunksOf(thread, space, thread.variable(thread.value(chunk), most)))
      points.emplace_back(thread, space.getLanes()).bindAcrossLanes("i", own);
    // With all loads ahead of the stores, they are under way together and equal ones merge.
    if (points.size() > 1)
      for (Point &point : points)
        for (auto load : space.getOps<kernel::LoadOp>())
          point.emit(load);
    for (Point &point : points)
      for (mlir::Operation &op : *space.getBody())
        point.emit(&op);
  });
}

} // namespace tcc::emit
