#include "Checkpoints.h"

#include "prim/Rewrite.h"

#include <deque>
#include <numeric>

using namespace mlir;
using namespace tcc::prim;

namespace tcc {
namespace {

/// A value is live at the boundaries in [first, last]. Boundary p comes just before value p.
struct Span {
  size_t first, last;
};

int64_t bytesOf(Value value) { return typeOf(value).getNumBytes().hint(); }

/// Leaves out what follows from the arguments by fusible ops alone, such as a mask.
llvm::MapVector<Value, Span> findSpans(ArrayRef<Value> forward) {
  llvm::MapVector<Value, Span> spans;
  for (auto [position, value] : llvm::enumerate(forward)) {
    Operation *op = value.getDefiningOp();
    if (isFree(op))
      continue;
    bool isActivation = isa<Call, ReduceOp, RandomOp>(op);
    for (Value operand : op->getOperands()) {
      if (auto *found = spans.find(baseOfFreeOps(operand)); found != spans.end()) {
        found->second.last = position;
        isActivation = true;
      }
    }
    if (isActivation)
      spans[value] = {position + 1, position};
  }
  return spans;
}

struct Segmentation {
  /// The bytes at the boundaries, plus those of the largest segment.
  int64_t bytes = 0;
  SmallVector<size_t> boundaries;
};

/// The narrowest boundaries that leave at most `limit` saved bytes in each segment.
Segmentation segment(ArrayRef<int64_t> crossing, ArrayRef<int64_t> savedBefore, int64_t limit) {
  std::vector<int64_t> total(crossing.size());
  std::vector<size_t> previous(crossing.size());
  std::deque<size_t> window = {0}; // Within reach, and in order of increasing total.
  for (size_t p = 1; p < crossing.size(); ++p) {
    while (savedBefore[p] - savedBefore[window.front()] > limit)
      window.pop_front();
    previous[p] = window.front();
    total[p] = total[window.front()] + crossing[p];
    while (!window.empty() && total[window.back()] >= total[p])
      window.pop_back();
    window.push_back(p);
  }
  Segmentation result;
  for (size_t p = crossing.size() - 1; p > 0; p = previous[p]) {
    result.bytes = std::max(result.bytes, total.back() + savedBefore[p] - savedBefore[previous[p]]);
    result.boundaries.push_back(p);
  }
  std::ranges::reverse(result.boundaries);
  return result;
}

} // namespace

SmallVector<Value> chooseCheckpoints(ArrayRef<Value> forward, ArrayRef<SavedValue> saved) {
  llvm::MapVector<Value, Span> spans = findSpans(forward);
  std::vector<int64_t> crossing(forward.size() + 2);
  for (auto [value, span] : spans) {
    crossing[span.first] += bytesOf(value);
    crossing[span.last + 1] -= bytesOf(value);
  }
  crossing.pop_back();
  std::partial_sum(crossing.begin(), crossing.end(), crossing.begin());

  DenseSet<Value> isSaved;
  for (const SavedValue &entry : saved)
    isSaved.insert(entry.value);
  std::vector<int64_t> savedBefore = {0};
  int64_t largest = 1;
  for (Value value : forward) {
    int64_t bytes = isSaved.contains(value) ? bytesOf(value) : 0;
    largest = std::max(largest, bytes);
    savedBefore.push_back(savedBefore.back() + bytes);
  }

  Segmentation best = segment(crossing, savedBefore, std::max(largest, savedBefore.back()));
  for (int64_t limit = largest; limit < savedBefore.back(); limit += limit / 8 + 1)
    if (Segmentation tried = segment(crossing, savedBefore, limit); tried.bytes < best.bytes)
      best = std::move(tried);

  SmallVector<Value> checkpoints;
  for (auto [value, span] : spans)
    if (auto *next = llvm::lower_bound(best.boundaries, span.first);
        next != best.boundaries.end() && *next <= span.last)
      checkpoints.push_back(value);
  return checkpoints;
}

} // namespace tcc
