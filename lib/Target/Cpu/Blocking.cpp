#include "Blocking.h"

namespace tcc::cpu {

/// The size of each part, if `size` is divided evenly into parts of at most `most`.
static int64_t evenPart(int64_t size, int64_t most) {
  return llvm::divideCeilSigned(size, llvm::divideCeilSigned(size, most));
}

Blocking::Blocking(const kernel::ContractionSizes &sizes)
    : paddedColumns(ceilDiv(sizes.columns, columnsPerTask) * columnsPerTask) {
  // Measured on Zen 3, whose second cache has 512 KB.
  constexpr int64_t elementsOfBlock = 48 << 10, usualTerms = 384, usualDepth = 640,
                    fewestTerms = 64;
  int64_t allTaps = std::max<int64_t>(sizes.taps.constantTerm(), 1);
  int64_t bound = std::max<int64_t>(sizes.terms.range().max, 1);
  int64_t most = allTaps > 1          ? std::max(usualDepth / allTaps, fewestTerms)
                 : bound <= mostTerms ? mostTerms
                                      : usualTerms;
  int64_t even = sizes.terms.isConstant() ? evenPart(bound, most) : std::min(bound, most);
  terms = llvm::divideCeilSigned(even, 4) * 4;
  taps = evenPart(allTaps, std::max<int64_t>(usualDepth / terms, 1));
  tapBlocks = llvm::divideCeilSigned(allTaps, taps);
  // An empty sum has a block too, which writes its zeros.
  termBlocks = bound <= terms ? 1 : max(ceilDiv(sizes.terms, terms), 1);
  int64_t tasks = (elementsOfBlock / depth() + columnsPerTask / 2) / columnsPerTask;
  columns = std::clamp<int64_t>(tasks, 2, 8) * columnsPerTask;
}

} // namespace tcc::cpu
