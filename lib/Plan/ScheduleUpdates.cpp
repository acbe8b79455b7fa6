// An update can work in place only after the last reader of the old value. One whose results
// nothing reads runs as soon after that as it can, which frees its gradient.
#include "prim/Collective.h"
#include "prim/Target.h"
#include "tcc/Fusion/Inlined.h"
#include "tcc/Plan/Passes.h"
#include "tcc/Plan/Updates.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace tcc {
#define GEN_PASS_DEF_SCHEDULEUPDATESPASS
#include "tcc/Plan/Passes.h.inc"

namespace {

/// An update lets this many later buckets start first, so that backward does not wait for its own.
constexpr size_t bucketsOfLag = 2;

bool isCollective(Operation *step) { return isa<plan::CollectiveOp>(step); }

/// Moves `step`, and what needs it, past the readers of `old`. If one of those needs it too, the
/// planner has to copy.
void waitForReaders(Operation *step, Value old, bool mayMoveCollectives) {
  Operation *last = step;
  for (Operation *reader : old.getUsers())
    last = last->isBeforeInBlock(reader) ? reader : last;
  if (last == step || isa<func::ReturnOp>(last))
    return;
  llvm::SetVector<Operation *> moved;
  moved.insert(step);
  for (size_t next = 0; next < moved.size(); ++next) {
    if ((next > 0 && llvm::is_contained(moved[next]->getOperands(), old)) ||
        (!mayMoveCollectives && isCollective(moved[next])))
      return;
    for (Operation *user : moved[next]->getUsers())
      if (!last->isBeforeInBlock(user))
        moved.insert(user);
  }
  auto inOrder = moved.takeVector();
  llvm::sort(inOrder, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  for (Operation *op : llvm::reverse(inOrder))
    op->moveAfter(last);
}

/// A small update waits for others, so that they can share a launch.
void batchSmallUpdates(ArrayRef<Operation *> updates, DenseMap<Operation *, size_t> &runs) {
  // Gradients that wait take memory: at most a part of them all, unless that is very little.
  constexpr int64_t fewestBatches = 8, leastBytesOfBatch = 512 << 10;
  constexpr size_t mostInBatch = 32;
  auto waitingBytes = [](Operation *step) {
    return plan::bytesOf(llvm::filter_to_vector(step->getOperands(), llvm::IsaPred<OpResult>))
        .hint();
  };
  int64_t mostBytes =
      std::max(leastBytesOfBatch,
               llvm::sum_of(llvm::map_range(updates, waitingBytes), int64_t(0)) / fewestBatches);
  auto small = llvm::filter_to_vector(updates, [](Operation *step) {
    Expr bytes = plan::bytesOf(step->getOperands()) + plan::bytesOf(step->getResults());
    return isa<kernel::LaunchOp>(step) &&
           llvm::all_of(step->getUsers(), llvm::IsaPred<func::ReturnOp>) &&
           2 * bytes.hint() <= prim::targetOf(step).getBytesPerLaunch();
  });
  llvm::stable_sort(small, [&](Operation *a, Operation *b) { return runs.at(a) < runs.at(b); });
  for (ArrayRef<Operation *> rest = small; !rest.empty();) {
    int64_t bytes = 0;
    size_t count =
        rest.take_front(mostInBatch)
            .take_while([&](Operation *step) { return (bytes += waitingBytes(step)) <= mostBytes; })
            .size();
    count = std::max<size_t>(count, 1);
    for (Operation *step : rest.take_front(count))
      runs[step] = runs.at(rest[count - 1]);
    rest = rest.drop_front(count);
  }
}

void hoistFinalUpdates(Block &body, const plan::Updates &updates, bool isReplicated) {
  auto steps = llvm::to_vector(llvm::make_pointer_range(body.without_terminator()));
  // The place of the step after which each runs, and after which its results are there to be used.
  DenseMap<Operation *, size_t> runs, ends;
  for (auto [place, step] : llvm::enumerate(steps))
    runs[step] = ends[step] = place;
  auto buckets = llvm::filter_to_vector(steps, [&](Operation *step) {
    return isReplicated && isCollective(step) && !updates.isFinal(step) &&
           cast<plan::CollectiveOp>(step).getKind() != prim::CollectiveKind::Unshard;
  });
  for (auto [index, bucket] : llvm::enumerate(buckets))
    ends[bucket] =
        index + bucketsOfLag < buckets.size() ? runs[buckets[index + bucketsOfLag]] : steps.size();

  SmallVector<Operation *> hoisted;
  DenseMap<Operation *, SmallVector<Value, 2>> overwritten;
  for (auto [old, step] : updates.overwriters())
    overwritten[step].push_back(old);
  for (Operation *step : steps) {
    if (!updates.isFinal(step) || (isCollective(step) && !isReplicated) ||
        (llvm::none_of(step->getOperands(), llvm::IsaPred<OpResult>) &&
         !step->hasAttr(fusion::inlinedAttribute)))
      continue;
    size_t earliest = 0;
    for (Value operand : step->getOperands())
      earliest = std::max(earliest, ends.lookup(operand.getDefiningOp()));
    for (Value old : overwritten.lookup(step))
      for (Operation *reader : old.getUsers())
        earliest = std::max(earliest, reader == step ? 0 : runs.lookup(reader));
    runs[step] = ends[step] = std::min(earliest, runs[step]);
    hoisted.push_back(step);
  }
  // The steps of one update stay together, though the first may not need the gradient.
  for (Operation *step : llvm::reverse(hoisted)) {
    size_t needed = steps.size();
    for (Operation *user : step->getUsers())
      needed = std::min(needed, runs.lookup_or(user, needed));
    if (step->hasAttr(fusion::inlinedAttribute) && needed < steps.size())
      runs[step] = needed;
  }
  batchSmallUpdates(hoisted, runs);
  llvm::stable_sort(steps, [&](Operation *a, Operation *b) { return runs.at(a) < runs.at(b); });
  for (Operation *step : steps)
    step->moveBefore(body.getTerminator());
}

} // namespace

struct ScheduleUpdates : impl::ScheduleUpdatesPassBase<ScheduleUpdates> {
  void run(ModuleOp program) override {
    SymbolTable kernels(program);
    // Ranks with graphs of their own agree only on the written order of their collectives.
    bool isReplicated = prim::isReplicated(program);
    for (auto entry : program.getOps<func::FuncOp>()) {
      require(entry.getBody().hasOneBlock(), "an entry point must have one block");
      plan::Updates updates(entry, kernels);
      for (auto [old, step] : updates.overwriters())
        waitForReaders(step, old, isReplicated);
      hoistFinalUpdates(entry.front(), updates, isReplicated);
    }
  }
};

} // namespace tcc
