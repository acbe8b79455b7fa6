#include "Stages.h"

#include "FunctionWriter.h"

using namespace mlir;

namespace tcc::emit {

bool mentions(Operation *op, StringRef variable) {
  return llvm::any_of(op->getAttrs(), [&](NamedAttribute attribute) {
    auto dependsOn = [&](const Expr &e) { return e.dependsOn(variable); };
    if (auto several = dyn_cast<prim::ExprsAttr>(attribute.getValue()))
      return llvm::any_of(several.getValues(), dependsOn);
    auto one = dyn_cast<prim::ExprAttr>(attribute.getValue());
    return one && dependsOn(one.getValue());
  });
}

kernel::StoreOp switchedStoreOf(kernel::SpaceOp space) {
  auto effects = llvm::filter_to_vector(llvm::make_pointer_range(*space.getBody()),
                                        [](Operation *op) { return op->getNumResults() == 0; });
  auto store = effects.size() == 1 ? llvm::dyn_cast<kernel::StoreOp>(effects.front()) : nullptr;
  if (!store ||
      llvm::any_of(store.getGuards(), [](const Expr &guard) { return guard.dependsOn("i"); }))
    return nullptr;
  llvm::SetVector<Value> needed(llvm::from_range, store.getBound());
  for (size_t next = 0; next < needed.size(); ++next) {
    if (Operation *op = needed[next].getDefiningOp()) {
      if (mentions(op, "i"))
        return nullptr;
      needed.insert_range(op->getOperands());
    }
  }
  return store;
}

SmallVector<Operation *> checksWithin(kernel::SegmentOp segment) {
  DenseSet<Operation *> varying = {segment};
  SmallVector<Operation *> checks;
  for (Operation *op = segment->getNextNode(); op; op = op->getNextNode()) {
    if (isa<kernel::SegmentSumOp>(op) || llvm::none_of(op->getOperands(), [&](Value v) {
          return varying.contains(v.getDefiningOp());
        }))
      continue;
    varying.insert(op);
    if (isa<kernel::CheckOp>(op))
      checks.push_back(op);
  }
  return checks;
}

Stages::Stages(Block &body) : body(body) {
  for (Operation &op : body) {
    Facts own{.varies = mentions(&op, "r") || isa<kernel::AccumulateOp>(op)};
    for (Value operand : op.getOperands()) {
      Facts of = facts.lookup(operand.getDefiningOp());
      own = {std::max(own.stage, of.stage), own.varies || of.varies};
    }
    if (isa<kernel::ReduceOp>(op))
      own = {own.stage + 1, false};
    facts[&op] = own;
    last = std::max(last, own.stage);
  }
}

SmallVector<Operation *> Stages::select(int64_t stage, bool varies) const {
  return llvm::filter_to_vector(llvm::make_pointer_range(body), [&](Operation *op) {
    return facts.at(op).stage == stage && facts.at(op).varies == varies;
  });
}

SmallVector<Operation *> Stages::loadsFor(ArrayRef<Operation *> roots) const {
  llvm::SetVector<Operation *> reached(llvm::from_range, roots);
  for (size_t next = 0; next < reached.size(); ++next)
    for (Value operand : reached[next]->getOperands())
      if (facts.lookup(operand.getDefiningOp()).varies)
        reached.insert(operand.getDefiningOp());
  return llvm::filter_to_vector(llvm::make_pointer_range(body), [&](Operation *op) {
    return isa<kernel::LoadOp>(op) && reached.contains(op);
  });
}

int64_t Stages::mostWordsKept() const {
  SmallVector<int64_t> words(count());
  for (Operation &op : body) {
    if (!facts.at(&op).varies || op.use_empty())
      continue;
    int64_t lastUse = 0;
    for (Operation *user : op.getUsers())
      lastUse = std::max(lastUse, facts.at(user).stage - isa<kernel::ReduceOp>(user));
    // A value is computed only when a stage first needs it.
    for (int64_t stage = firstNeeded(&op); stage < lastUse; ++stage)
      words[stage] += llvm::divideCeilSigned(storedBytes(op.getResult(0).getType()), 4);
  }
  return *llvm::max_element(words);
}

int64_t Stages::firstNeeded(Operation *op) const {
  if (isa<kernel::ReduceOp>(op) || op->getNumResults() == 0)
    return facts.at(op).stage - isa<kernel::ReduceOp>(op);
  if (auto known = needed.find(op); known != needed.end())
    return known->second;
  int64_t first = last;
  for (Operation *user : op->getUsers())
    first = std::min(first, firstNeeded(user));
  return needed[op] = first;
}

} // namespace tcc::emit
