// Splits the joint function at the saved values.
#include "Recomputed.h"
#include "prim/Rewrite.h"
#include "tcc/Autodiff/Sweep.h"
#include "tcc/Partition/Passes.h"
#include "tcc/Partition/SavedValues.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

#define GEN_PASS_DEF_PARTITIONPASS
#include "tcc/Partition/Passes.h.inc"

namespace {

Port savedPort(size_t number, std::string reason = "") {
  return {.role = Role::Saved, .name = concatenate("saved", number), .reason = std::move(reason)};
}

/// A result that forward saves stays mapped to its argument, so the copy need not compute it.
void cloneForUnsavedResults(Operation *op, OpBuilder &b, IRMapping &mapping) {
  auto saved =
      llvm::map_to_vector(op->getResults(), [&](Value v) { return mapping.lookupOrNull(v); });
  dropEffects(b.clone(*op, mapping));
  for (auto [result, argument] : llvm::zip_equal(op->getResults(), saved))
    if (argument)
      mapping.map(Value(result), argument);
}

/// Clones `root` after whatever it needs that is not mapped yet.
void cloneWithOperands(Operation *root, OpBuilder &b, IRMapping &mapping) {
  SmallVector<Operation *> pending = {root};
  while (!pending.empty()) {
    Operation *op = pending.back();
    auto missing = llvm::find_if(op->getOperands(), [&](Value v) { return !mapping.contains(v); });
    if (mapping.contains(op))
      pending.pop_back();
    else if (missing != op->getOperands().end())
      pending.push_back((*missing).getDefiningOp());
    else
      cloneForUnsavedResults(pending.pop_back_val(), b, mapping);
  }
}

/// Returns the copy of each op that it took.
DenseMap<Operation *, Operation *> buildBackward(func::FuncOp joint, const Ports &ports,
                                                 ArrayRef<SavedValue> saved) {
  OpBuilder b(joint.getContext());
  b.setInsertionPointAfter(joint);
  auto backward = func::FuncOp::create(b, joint.getLoc(), "", b.getFunctionType({}, {}));
  deriveEntry(backward, EntryKind::Backward, joint);
  Block *body = backward.addEntryBlock();
  b.setInsertionPointToStart(body);

  Ports own;
  IRMapping mapping;
  auto addArgument = [&](Value value, const Port &port) {
    mapping.map(value, body->addArgument(value.getType(), value.getLoc()));
    own.arguments.push_back(port);
  };
  for (auto [argument, port] : llvm::zip_equal(joint.getArguments(), ports.arguments))
    if (port.role != Role::OutputGradient)
      addArgument(argument, port);
  size_t numShared = own.arguments.size();
  for (auto [number, entry] : llvm::enumerate(saved))
    addArgument(entry.value, savedPort(number));
  for (auto [argument, port] : llvm::zip_equal(joint.getArguments(), ports.arguments))
    if (port.role == Role::OutputGradient)
      addArgument(argument, port);

  // A recomputed op goes just before its first user, so that its result lives briefly.
  DenseSet<Value> fromGradients = backwardValues(joint);
  for (Operation &op : joint.front().without_terminator())
    if (anyResultIn(&op, fromGradients))
      cloneWithOperands(&op, b, mapping);
  SmallVector<Value> gradients;
  for (auto [value, port] :
       llvm::zip_equal(joint.front().getTerminator()->getOperands(), ports.results)) {
    if (!port.isResultOfBackward())
      continue;
    if (!mapping.contains(value))
      cloneWithOperands(value.getDefiningOp(), b, mapping);
    gradients.push_back(mapping.lookup(value));
    own.results.push_back(port);
  }
  func::ReturnOp::create(b, joint.getLoc(), gradients);

  BitVector unread(own.arguments.size());
  SmallVector<Port> read;
  for (auto [index, port] : llvm::enumerate(own.arguments)) {
    unread[index] = index < numShared && body->getArgument(index).use_empty();
    if (!unread[index])
      read.push_back(port);
  }
  body->eraseArguments(unread);
  setPorts(backward, read, own.results);
  return mapping.getOperationMap();
}

void trimToForward(func::FuncOp joint, Ports ports, ArrayRef<SavedValue> saved) {
  Block &body = joint.front();
  Operation *exit = body.getTerminator();
  SmallVector<Value> values;
  SmallVector<Port> results;
  for (auto [value, port] : llvm::zip_equal(exit->getOperands(), ports.results)) {
    if (!port.isResultOfBackward()) {
      values.push_back(value);
      results.push_back(port);
    }
  }
  for (auto [number, entry] : llvm::enumerate(saved)) {
    values.push_back(entry.value);
    results.push_back(savedPort(number, entry.reason));
  }
  exit->setOperands(values);
  eraseDeadOps(body);
  while (!ports.arguments.empty() && ports.arguments.back().role == Role::OutputGradient) {
    ports.arguments.pop_back();
    body.eraseArgument(ports.arguments.size());
  }
  setPorts(joint, ports.arguments, results);
}

} // namespace

struct Partition : impl::PartitionPassBase<Partition> {
  void run(ModuleOp program) override {
    FloatAttr price = memoryPriceAttribute.of(program);
    SmallVector<Operation *> recomputed;
    forEachEntry(jointEntriesOf(program), [&](func::FuncOp joint) {
      Ports ports = portsOf(joint);
      eraseDeadOps(joint.front());
      SmallVector<SavedValue> saved =
          chooseSavedValues(joint, price ? price.getValueAsDouble() : 0);
      DenseMap<Operation *, Operation *> copies = buildBackward(joint, ports, saved);
      trimToForward(joint, ports, saved);
      for (Operation &op : joint.front())
        if (Operation *copy = copies.lookup(&op))
          recomputed.push_back(copy);
    });
    recordRecomputed(program, recomputed);
  }
};

} // namespace tcc
