#include "tcc/Transforms/GuardState.h"

#include "prim/Rewrite.h"
#include "tcc/Analysis/Layout.h"
#include "tcc/Transforms/Passes.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

#define GEN_PASS_DEF_GUARDSTATEPASS
#include "tcc/Transforms/Passes.h.inc"

namespace {

/// The checks, with all that they are computed from, in order.
llvm::SetVector<Operation *> neededBy(ArrayRef<CheckIndexOp> checks, Block &body) {
  DenseSet<Operation *> needed(checks.begin(), checks.end());
  for (Operation &op : llvm::reverse(body))
    if (needed.contains(&op))
      for (Value operand : op.getOperands())
        needed.insert(operand.getDefiningOp());
  return {llvm::from_range, llvm::make_filter_range(llvm::make_pointer_range(body),
                                                    [&](auto *op) { return needed.contains(op); })};
}

struct Update {
  OpOperand *result;
  Value before;
  /// What the model computed, if the rest of the call can read the guarded value in its place.
  /// Otherwise both would be stored, and a cache of keys and values is large.
  Operation *replaced;
  /// If these make all of the change, the latest first, they are switched off in its place. If they
  /// cannot wait for the checks, they are undone.
  SmallVector<UpdateSliceOp, 1> slices;
};

/// None unless they lead from `before` to `next`.
SmallVector<UpdateSliceOp, 1> slicesBetween(Value before, Value next) {
  SmallVector<UpdateSliceOp, 1> slices;
  next = bufferOf(next);
  while (auto slice = next.getDefiningOp<UpdateSliceOp>()) {
    slices.push_back(slice);
    next = bufferOf(slice.getBase());
  }
  return next == before ? slices : SmallVector<UpdateSliceOp, 1>();
}

Tensor startOf(prim::Builder &b, UpdateSliceOp slice) {
  return slice.getStart() ? b.use(slice.getStart()) : b.constant(0, DType::I64);
}

void writeOnlyIf(Tensor passes, UpdateSliceOp slice) {
  prim::Builder &b = passes.builder();
  b.setInsertionPoint(slice);
  slice.getStartMutable().assign(select(passes, startOf(b, slice), -1).value());
}

/// A copy, made before `write`, of the elements that it replaces.
Tensor overwrittenBy(prim::Builder &b, UpdateSliceOp write) {
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(write);
  ShapeRef sizes = write.getUpdate().getType().getSizes(), offsets = write.getOffsets();
  Tensor old = b.use(write.getBase());
  for (int64_t axis : llvm::seq(old.rank()))
    if (axis != write.getAxis())
      old = slice(old, axis, offsets[axis], sizes[axis]);
  Tensor places = startOf(b, write) + b.size(offsets[write.getAxis()], DType::I64);
  if (!write.hasStartForEachSlice())
    places = places + b.iota(sizes[write.getAxis()], 0);
  return materialize(gather(old, places, write.getAxis()));
}

Tensor undoUnless(Tensor passes, ArrayRef<UpdateSliceOp> slices, Tensor state) {
  prim::Builder &b = passes.builder();
  Shape sizes(state.sizes());
  for (UpdateSliceOp write : slices)
    state = updateSlice(reshape(state, write.getType().getSizes()), overwrittenBy(b, write),
                        write.getOffsets(), select(passes, -1, startOf(b, write)), write.getAxis());
  return reshape(state, sizes);
}

/// It has gradients that no caller starts. Its optimizer will guard the state.
bool becomesStep(func::FuncOp function) {
  Ports ports = portsOf(function);
  return llvm::any_of(ports.results, [](const Port &p) { return p.role == Role::Gradient; }) &&
         llvm::none_of(ports.arguments,
                       [](const Port &p) { return p.role == Role::OutputGradient; });
}

void guard(func::FuncOp function) {
  Block &body = function.front();
  Operation *exit = body.getTerminator();
  DenseSet<Value> late = backwardValues(function);
  auto checks = llvm::filter_to_vector(body.getOps<CheckIndexOp>(),
                                       [&](CheckIndexOp op) { return !late.contains(op); });
  if (checks.empty())
    return;
  llvm::SetVector<Operation *> needed = neededBy(checks, body);
  bool mayReorder = llvm::none_of(needed, llvm::IsaPred<CollectiveOp>);

  Ports ports = portsOf(function);
  llvm::DenseMap<std::pair<Role, StringRef>, Value> arguments;
  for (auto [argument, port] : llvm::zip_equal(function.getArguments(), ports.arguments))
    arguments[{port.role, port.name}] = argument;
  SmallVector<Update> updates;
  Operation *first = exit;
  for (auto [result, port] : llvm::zip_equal(exit->getOpOperands(), ports.results)) {
    if (!isGuarded(port) || port.isLate)
      continue;
    Operation *op = result.get().getDefiningOp();
    Value before = arguments.at({port.of, port.name});
    SmallVector<UpdateSliceOp, 1> slices = slicesBetween(before, result.get());
    Operation *earliest = slices.empty() ? op : slices.back();
    bool isReplaced = mayReorder && op && !isa<ConstantOp>(op) && !needed.contains(earliest);
    updates.push_back({&result, before, isReplaced ? op : nullptr, std::move(slices)});
    if (isReplaced && earliest->isBeforeInBlock(first))
      first = earliest;
  }
  if (updates.empty())
    return;

  auto isAfterFirst = [&](Operation *op) { return first->isBeforeInBlock(op); };
  for (Operation *op : llvm::filter_to_vector(needed, isAfterFirst))
    op->moveBefore(first);
  prim::Builder b(function.getLoc(), first);
  Tensor passes = allPass(b, checks);
  for (const auto &[result, before, replaced, slices] : updates) {
    Value next = result->get();
    b.setLoc(next.getLoc());
    if (replaced && !slices.empty()) {
      for (UpdateSliceOp slice : slices)
        writeOnlyIf(passes, slice);
      continue;
    }
    b.setInsertionPoint(replaced ? replaced->getNextNode() : exit);
    Value guarded = (slices.empty() ? select(passes, b.use(next), b.use(before))
                                    : undoUnless(passes, slices, b.use(next)))
                        .value();
    if (replaced)
      next.replaceUsesWithIf(guarded, [&](OpOperand &use) {
        return use.getOwner() != exit && guarded.getDefiningOp()->isBeforeInBlock(use.getOwner());
      });
    result->set(guarded);
  }
}

} // namespace

Tensor allPass(prim::Builder &b, ArrayRef<CheckIndexOp> checks) {
  Location location = b.getLoc();
  Tensor all;
  for (CheckIndexOp check : checks) {
    b.setLoc(check.getLoc());
    Tensor each = equal(b.use(check.getInput()), b.use(check));
    Tensor passes = reshape(reduce(Reduction::Min, reshape(each, each.numElements()), {0}), {});
    all = all ? all & passes : passes;
  }
  b.setLoc(location);
  return all ? all : b.constant(1, DType::Bool);
}

struct GuardState : impl::GuardStatePassBase<GuardState> {
  void run(ModuleOp program) override {
    if (hasReached(program, Stage::Decomposed))
      return;
    forEachEntry(entriesOfKind(program, EntryKind::Forward), [](func::FuncOp function) {
      if (becomesStep(function))
        return;
      requirePrimitives(function);
      eraseDeadOps(function.front());
      guard(function);
    });
  }
};

} // namespace tcc
