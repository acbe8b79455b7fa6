#include "prim/Rewrite.h"

#include "tcc/Support/Error.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

Ports portsOf(func::FuncOp function) {
  Ports ports;
  for (unsigned index : llvm::seq(function.getNumArguments()))
    ports.arguments.push_back(argumentPort(function, index));
  for (unsigned index : llvm::seq(function.getNumResults()))
    ports.results.push_back(resultPort(function, index));
  return ports;
}

SmallVector<std::pair<OpOperand *, Value>> updatesOf(func::FuncOp function) {
  auto keyOf = [](PortAttr port, Role role) { return std::pair(role, port.getName()); };
  DenseMap<std::pair<Role, StringAttr>, Value> arguments;
  for (BlockArgument argument : function.getArguments()) {
    PortAttr port = argumentPortAttr(function, argument.getArgNumber());
    arguments[keyOf(port, port.getRole())] = argument;
  }
  SmallVector<std::pair<OpOperand *, Value>> updates;
  for (OpOperand &result : function.front().getTerminator()->getOpOperands()) {
    PortAttr port = resultPortAttr(function, result.getOperandNumber());
    if (port.getRole() != Role::Update)
      continue;
    Value argument = arguments.lookup(keyOf(port, port.getOf()));
    require(argument != nullptr, "the update of ", port.getName().str(), " belongs to no argument");
    updates.emplace_back(&result, argument);
  }
  return updates;
}

void requirePrimitives(func::FuncOp function) {
  std::string name = function.getName().str();
  require(function.getBody().hasOneBlock(), "@", name, " must have a body of one block");
  require(llvm::all_of(function.getArgumentTypes(), llvm::IsaPred<prim::TensorType>),
          "the arguments of @", name, " must be of type !prim.tensor");
  for (Operation &op : function.front().without_terminator())
    if (!isa_and_nonnull<PrimDialect>(op.getDialect()))
      fail("@", name, " holds ", op.getName().getStringRef().str(), ", which is not a primitive");
}

static void rewriteBlock(Block &body, RewriteRule rule) {
  for (Operation *op = &body.front(); op != &body.back();) {
    for (Region &region : op->getRegions())
      rewriteBlock(region.front(), rule);
    Operation *previous = op->getPrevNode();
    prim::Builder b(op->getLoc(), op);
    Replacement replacement = op->getNumResults() > 0 ? rule(b, op) : Replacement();
    if (replacement.values.empty()) {
      op = op->getNextNode();
      continue;
    }
    op->replaceAllUsesWith(replacement.values);
    op->erase();
    op = previous ? previous->getNextNode() : &body.front();
  }
}

void rewriteEachOp(ModuleOp program, RewriteRule rule) {
  for (auto function : program.getOps<func::FuncOp>()) {
    requirePrimitives(function);
    rewriteBlock(function.front(), rule);
  }
  // A rule may remember values, and a new one could take the address of one that is erased.
  for (auto function : program.getOps<func::FuncOp>())
    eraseDeadOps(function.front());
}

SmallVector<Block *> blocksOf(ModuleOp program) {
  SmallVector<Block *> blocks;
  for (auto function : program.getOps<func::FuncOp>()) {
    requirePrimitives(function);
    function.walk([&](Block *block) { blocks.push_back(block); });
  }
  return blocks;
}

void dropEffects(Operation *op) {
  if (auto check = dyn_cast<CheckIndexOp>(op)) {
    check.setAsserts(false);
    check.removeEnsuresAttr();
  } else if (auto collective = dyn_cast<CollectiveOp>(op)) {
    collective.setAwaited(false);
  }
}

void eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (isOpTriviallyDead(&op))
      op.erase();
    else
      for (Region &region : op.getRegions())
        eraseDeadOps(region.front());
  }
}

Tensor concatInStages(ArrayRef<Tensor> parts, int64_t axis) {
  if (parts.size() <= mostPartsInOneStage)
    return concat(parts, axis);
  SmallVector<Tensor> stages;
  for (size_t first = 0; first < parts.size(); first += mostPartsInOneStage) {
    Tensor stage = concat(parts.drop_front(first).take_front(mostPartsInOneStage), axis);
    stages.push_back(materialize(stage));
  }
  return concatInStages(stages, axis);
}

DenseSet<Value> backwardValues(func::FuncOp function, function_ref<bool(Operation *)> isLate) {
  DenseSet<Value> values;
  for (BlockArgument argument : function.getArguments())
    if (argumentPort(function, argument.getArgNumber()).role == Role::OutputGradient)
      values.insert(argument);
  for (Operation &op : function.front().without_terminator())
    if (isa<HandoffOp>(op) || (isLate && isLate(&op)) ||
        llvm::any_of(op.getOperands(), [&](Value v) { return values.contains(v); }))
      values.insert_range(op.getResults());
  return values;
}

bool isFree(Operation *op) {
  if (!isa<ConvertOp>(op))
    return isa<View>(op);
  DType from = typeOf(op->getOperand(0)).getDtype();
  DType to = typeOf(op->getResult(0)).getDtype();
  return from == DType::Bool || (isFloat(from) == isFloat(to) && byteWidth(from) < byteWidth(to));
}

Value baseOfFreeOps(Value value) {
  while (value.getDefiningOp() && isFree(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

} // namespace tcc
