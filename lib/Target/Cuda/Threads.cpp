#include "Threads.h"

#include "tcc/Support/Error.h"

namespace tcc {

ThreadLayout::ThreadLayout(const ReductionSpace &space, prim::TargetAttr target)
    : ReductionSpace(space), target(target) {
  if (!order)
    return;
  auto own = llvm::dyn_cast<kernel::OrderAttr>(order);
  require(own != nullptr, "on a GPU the order of a reduction must be a #kernel.order");
  vectorWidth = own.getVectorWidth();
  peeled = own.getPeeled();
  threadsOfRow = own.getThreads();
  require(!peeled || isRow(), "only a reduction along rows can be peeled");
}

int64_t ThreadLayout::threadsPerReduction() const {
  // An example is often tiny, so a length that may grow gets a warp at least.
  int64_t elements =
      std::max({length.hint(), std::min(length.range().max, warpSize * vectorWidth), int64_t(1)});
  if (!isRow())
    return elements <= 16 || numResults().hint() / vectorWidth >= target.getThreadsToFill()
               ? 1
               : warpSize;
  if (threadsOfRow != 0)
    return threadsOfRow;
  auto threadsFor = [&](int64_t each) {
    return static_cast<int64_t>(llvm::PowerOf2Ceil(llvm::divideCeil(elements, each)));
  };
  // A warp needs no barrier, which is worth a few more registers.
  if (elements <= mostInRegisters * warpSize)
    return std::min(warpSize, threadsFor(vectorWidth));
  // Without vectors a long row needs more threads, but a lone row may have to fit in a last-block
  // reduction.
  bool needsMore = vectorWidth == 1 && elements > 16384 && outer != 1;
  return std::min<int64_t>(threadsFor(16), needsMore ? 1024 : 512);
}

int64_t ThreadLayout::elementsPerThread() const {
  return llvm::divideCeilSigned(length.hint(), vectorWidth * threadsPerReduction()) * vectorWidth;
}

} // namespace tcc
