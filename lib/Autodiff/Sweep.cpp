#include "tcc/Autodiff/Sweep.h"

#include "prim/Rewrite.h"
#include "tcc/Support/Error.h"
#include "tcc/Transforms/Passes.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

func::FuncOp functionToDifferentiate(ModuleOp program) {
  auto function = program.lookupSymbol<func::FuncOp>(forwardName);
  require(function != nullptr, "the program has no function @forward");
  if (program.lookupSymbol(backwardName) || function->hasAttr(jointAttribute))
    return nullptr;
  require(!program->hasAttr(decomposedAttribute),
          "this program was lowered for inference, which loses what its gradient needs; "
          "give --mode when it is first compiled");
  requirePrimitives(function);
  return function;
}

DenseSet<Value> findActiveValues(func::FuncOp function) {
  DenseSet<Value> active;
  for (BlockArgument argument : function.getArguments())
    if (argumentPort(function, argument.getArgNumber()).requiresGrad &&
        isFloat(typeOf(argument).getDtype()))
      active.insert(argument);
  for (Operation &op : function.front().without_terminator())
    if (!isa<DetachOp>(op) && isFloat(typeOf(op.getResult(0)).getDtype()) &&
        llvm::any_of(op.getOperands(), [&](Value operand) { return active.contains(operand); }))
      active.insert(op.getResult(0));
  return active;
}

void sweepBack(ArrayRef<Operation *> ops, Gradients &grads, prim::Builder &b) {
  for (Operation *op : llvm::reverse(ops)) {
    b.setLoc(op->getLoc());
    if (auto rule = dyn_cast<Differentiable>(op); rule && grads.of(op->getResult(0)))
      rule.vjp(grads);
  }
}

void returnGradients(func::FuncOp function, ArrayRef<Port> arguments, SmallVector<Port> results,
                     const DenseSet<Value> &wanted, Gradients &grads) {
  Operation *exit = function.front().getTerminator();
  for (auto [argument, port] : llvm::zip_equal(function.getArguments(), arguments)) {
    if (!wanted.contains(argument))
      continue;
    Tensor gradient = grads.of(argument) ? grads.of(argument) : fullLike(grads.use(argument), 0);
    exit->insertOperands(exit->getNumOperands(), gradient.value());
    results.push_back(
        {.role = Role::Gradient, .name = port.name, .aliases = port.aliases, .of = port.role});
  }
  for (auto [state, next] : grads.updates()) {
    const Port &port = arguments[cast<BlockArgument>(state).getArgNumber()];
    exit->insertOperands(exit->getNumOperands(), next);
    results.push_back({.role = Role::Update, .name = port.name, .of = port.role, .isLate = true});
  }
  setPorts(function, arguments, results);
  function->setAttr(jointAttribute, UnitAttr::get(function.getContext()));
  eraseDeadOps(function.front());
}

} // namespace tcc
