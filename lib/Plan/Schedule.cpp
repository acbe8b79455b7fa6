#include "Projections.h"
#include "plan/Plan.h"
#include "prim/Collective.h"
#include "tcc/Plan/Passes.h"
#include "tcc/Plan/Updates.h"

using namespace mlir;

namespace tcc {

#define GEN_PASS_DEF_SCHEDULEPASS
#include "tcc/Plan/Passes.h.inc"

namespace {

using Order = std::vector<Operation *>;

/// A gradient counts as a result: --tcc-schedule-updates will free it as soon as it is complete.
bool isTemporary(Value value, const plan::Updates &updates) {
  return isa<OpResult>(value) && llvm::none_of(value.getUsers(), [&](Operation *user) {
           return isa<func::ReturnOp>(user) || updates.isFinal(user);
         });
}

/// The most bytes of temporaries that are live at once, at the size hints.
int64_t peakOf(const Order &order, const plan::Updates &updates) {
  DenseMap<Value, size_t> usesLeft;
  int64_t live = 0;
  int64_t peak = 0;
  auto bytes = [](Value value) { return prim::typeOf(value).getNumBytes().hint(); };
  for (Operation *step : order) {
    int64_t freed = 0;
    for (Value result : step->getResults()) {
      if (!isTemporary(result, updates))
        continue;
      live += bytes(result);
      usesLeft[result] = result.getNumUses();
      if (result.use_empty())
        freed += bytes(result);
    }
    for (Value operand : step->getOperands())
      if (auto uses = usesLeft.find(operand); uses != usesLeft.end() && --uses->second == 0)
        freed += bytes(operand);
    peak = std::max(peak, live);
    live -= freed;
  }
  return peak;
}

/// Makes the two moves that lengthen no temporary's life. A step that writes no temporary, such as
/// a weight's gradient, runs as soon as it can. One that reads only arguments runs when needed.
Order shortenLives(const Order &order, const plan::Updates &updates) {
  enum Side : uint8_t { Before, At, After };
  DenseMap<Operation *, std::pair<size_t, Side>> place;
  auto writesTemporary = [&](Operation *step) {
    return llvm::any_of(step->getResults(), [&](Value v) { return isTemporary(v, updates); });
  };
  auto readsResults = [](Operation *step) {
    return llvm::any_of(step->getOperands(), llvm::IsaPred<OpResult>);
  };

  for (auto [index, step] : llvm::enumerate(order)) {
    place[step] = {index, At};
    if (writesTemporary(step) || !readsResults(step) || updates.isFinal(step))
      continue;
    size_t lastProducer = 0;
    for (Value operand : step->getOperands())
      if (Operation *producer = operand.getDefiningOp())
        lastProducer = std::max(lastProducer, place.at(producer).first);
    place[step] = {lastProducer, After};
  }
  for (Operation *step : order) {
    if (!writesTemporary(step) || readsResults(step))
      continue;
    size_t firstUser = order.size();
    for (Operation *user : step->getUsers())
      if (auto found = place.find(user); found != place.end())
        firstUser = std::min(firstUser, found->second.first);
    place[step] = {firstUser, Before};
  }

  Order moved = order;
  llvm::stable_sort(moved, [&](Operation *a, Operation *b) { return place.at(a) < place.at(b); });
  return moved;
}

SmallVector<Operation *> collectivesOf(const Order &order) {
  return llvm::filter_to_vector(order, llvm::IsaPred<plan::CollectiveOp>);
}

} // namespace

struct Schedule : impl::SchedulePassBase<Schedule> {
  void run(ModuleOp program) override {
    SymbolTable kernels(program);
    for (auto entry : program.getOps<func::FuncOp>()) {
      require(entry.getBody().hasOneBlock(), "an entry point must have one block");
      Order order;
      for (Operation &step : entry.front().without_terminator()) {
        require(plan::isFusedStep(step), "cannot schedule ", step.getName().getStringRef().str(),
                "; fuse the program first");
        order.push_back(&step);
      }
      plan::Updates updates(entry, kernels);
      Order moved = shortenLives(order, updates);
      // Ranks with graphs of their own agree only on the written order of their collectives.
      bool isAllowed = prim::isReplicated(program) || collectivesOf(moved) == collectivesOf(order);
      if (isAllowed && moved != order && peakOf(moved, updates) < peakOf(order, updates))
        for (Operation *step : moved)
          step->moveBefore(entry.front().getTerminator());
      plan::gatherProjections(entry);
    }
  }
};

} // namespace tcc
