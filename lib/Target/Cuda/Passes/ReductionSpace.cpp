#include "tcc/Target/Cuda/ReductionSpace.h"

namespace tcc {

ReductionSpace ReductionSpace::of(ShapeRef sizes, int64_t first, int64_t last, int64_t lanes) {
  return {product(sizes.take_front(first)), product(sizes.slice(first, last - first + 1)),
          product(sizes.drop_front(last + 1)), lanes};
}

int64_t ReductionSpace::team() const {
  // An example is often tiny, so a length that may grow gets a warp at least.
  int64_t elements =
      std::max({length.typical(), std::min(length.range().max, warpSize * lanes), int64_t(1)});
  if (!isRow())
    return elements <= 16 || numResults().typical() / lanes >= threadsToFillTheGpu ? 1 : warpSize;
  auto threadsFor = [&](int64_t each) {
    return static_cast<int64_t>(llvm::PowerOf2Ceil(llvm::divideCeil(elements, each)));
  };
  // A warp needs no barrier, which is worth a few more registers.
  if (elements <= mostInRegisters * warpSize)
    return std::min(warpSize, threadsFor(lanes));
  // Without vectors a long row needs more threads, but a lone row may have to fit in a tail.
  bool needsMore = lanes == 1 && elements > 16384 && outer != 1;
  return std::min<int64_t>(threadsFor(16), needsMore ? 1024 : 512);
}

int64_t ReductionSpace::elementsPerThread() const {
  return llvm::divideCeilSigned(length.typical(), lanes * team()) * lanes;
}

} // namespace tcc
