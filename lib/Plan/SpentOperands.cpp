#include "SpentOperands.h"

#include "kernel/InPlace.h"
#include "plan/Plan.h"

using namespace mlir;

namespace tcc::plan {

static bool isLastUse(OpOperand &operand) {
  return isa<OpResult>(operand.get()) && llvm::all_of(operand.get().getUses(), [&](OpOperand &use) {
           return &use == &operand || use.getOwner()->isBeforeInBlock(operand.getOwner());
         });
}

void tieSpentOperands(func::FuncOp entry, const SymbolTable &kernels) {
  for (auto launch : entry.getOps<kernel::LaunchOp>()) {
    auto kernel = kernels.lookup<kernel::FuncOp>(launch.getKernel());
    // A builtin may use its output before the epilogue has read the inputs.
    if (!llvm::all_of(*kernel.getBody(), llvm::IsaPred<kernel::SpaceOp>))
      continue;
    for (OpResult result : launch.getResults()) {
      unsigned output = result.getResultNumber();
      if (llvm::any_of(result.getUsers(), llvm::IsaPred<func::ReturnOp>))
        continue;
      for (OpOperand &operand : launch->getOpOperands())
        if (!kernel.getOverwrittenInput(output) && bytesOf(operand.get()) == bytesOf(result) &&
            isLastUse(operand))
          kernel::tryTie(kernel, operand.getOperandNumber(), output, /*isPartial=*/false);
    }
  }
}

} // namespace tcc::plan
