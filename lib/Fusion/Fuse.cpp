// Writes the groups as kernels and calls.
#include "Launches.h"
#include "Loops.h"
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

void requireLoweredControlFlow(func::FuncOp function) {
  require(function.getOps<IfOp>().empty() &&
              llvm::all_of(function.getOps<WhileOp>(), [](WhileOp op) { return op.getRotated(); }),
          "run --tcc-lower-control-flow before fusion");
}

/// The body of each loop is added to `functions`.
void writeSteps(func::FuncOp function, KernelTable &kernels,
                SmallVectorImpl<func::FuncOp> &functions) {
  auto program = function->getParentOfType<ModuleOp>();
  auto freeName = [&] {
    for (size_t number = 0;; ++number)
      if (std::string name = concatenate("while_", number); !program.lookupSymbol(name))
        return name;
  };
  Anchors anchors = chooseAnchors(function);
  Grouping grouping = groupAnchors(function, anchors);
  Block &body = function.front();
  CallBuilder b(body, kernels);
  for (const Group &group : grouping.groups) {
    Operation *first = group.plan.members().front()->op;
    if (auto call = dyn_cast<CallLowering>(first))
      call.lower(b);
    else if (auto loop = dyn_cast<WhileOp>(first))
      functions.push_back(writeLoop(b, loop, freeName()));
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

} // namespace

struct Fuse : impl::FusePassBase<Fuse> {
  void run(ModuleOp program) override {
    KernelTable kernels(program);
    auto functions = llvm::to_vector(program.getOps<func::FuncOp>());
    for (size_t next = 0; next < functions.size(); ++next) {
      func::FuncOp function = functions[next];
      requirePrimitives(function);
      requireFreeNames(function);
      requireLoweredControlFlow(function);
      eraseDeadOps(function.front());
      writeSteps(function, kernels, functions);
    }
  }
};

} // namespace tcc::fusion
