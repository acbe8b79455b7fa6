// Writes the groups as kernels and calls.
#include "Launches.h"
#include "prim/Marks.h"
#include "prim/Rewrite.h"
#include "tcc/Analysis/CallLowering.h"
#include "tcc/Fusion/Passes.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {
#define GEN_PASS_DEF_FUSEPASS
#include "tcc/Fusion/Passes.h.inc"
} // namespace tcc

namespace tcc::fusion {
namespace {

void writeLoop(CallBuilder &b, LoopOp op) {
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value v) { return b.lowered(v); });
  auto loop = kernel::LoopOp::create(b, op.getLoc(), b.bufferTypesOf(op), op.getCalleeAttr(),
                                     operands.front(), ArrayRef(operands).drop_front());
  b.replaceResults(op, loop);
}

void writeSteps(func::FuncOp function, KernelTable &kernels) {
  Anchors anchors = chooseAnchors(function);
  Grouping grouping = groupAnchors(function, anchors);
  Block &body = function.front();
  CallBuilder b(body, kernels);
  for (const Group &group : grouping.groups) {
    Operation *first = group.plan.members().front()->op;
    if (auto call = dyn_cast<CallLowering>(first))
      call.lower(b);
    else if (auto loop = dyn_cast<LoopOp>(first))
      writeLoop(b, loop);
    else
      writeLaunch(b, group, grouping, anchors);
  }
  for (OpOperand &result : body.getTerminator()->getOpOperands())
    result.set(b.lowered(bufferOf(result.get())));
  eraseDeadOps(body);
  for (Operation &step : body)
    step.removeAttr(awaitedAttribute);
}

/// The importer makes no such name, but a .mlir file may have one.
void requireFreeNames(func::FuncOp function) {
  for (Value argument : function.getArguments())
    for (const Expr &size : typeOf(argument).getSizes())
      size.forEachSymbol([](const AtomRef &symbol) {
        require(!kernel::SpaceOp::isVariable(symbol->name), "a size is called '", symbol->name,
                "', as one of the variables in kernels is; give it another name");
      });
}

void eraseUnusedLoopBodies(ModuleOp program) {
  auto bodies = llvm::filter_to_vector(program.getOps<func::FuncOp>(),
                                       [](func::FuncOp function) { return function.isPrivate(); });
  // An inner loop's function comes before that of the loop around it.
  for (func::FuncOp body : llvm::reverse(bodies))
    if (SymbolTable::symbolKnownUseEmpty(body, program))
      body.erase();
}

} // namespace

struct Fuse : impl::FusePassBase<Fuse> {
  void run(ModuleOp program) override {
    eraseUnusedLoopBodies(program);
    KernelTable kernels(program);
    for (auto function : llvm::to_vector(program.getOps<func::FuncOp>())) {
      requirePrimitives(function);
      requireFreeNames(function);
      eraseDeadOps(function.front());
      writeSteps(function, kernels);
    }
  }
};

} // namespace tcc::fusion
