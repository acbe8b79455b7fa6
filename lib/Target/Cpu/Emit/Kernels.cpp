#include "Kernels.h"

#include "tcc/Support/Error.h"

using namespace mlir;

namespace tcc::cpu {

[[noreturn]] static void refuse(kernel::FuncOp kernel) {
  fail("the kernel ", kernel.getSymName().str(),
       " is for a GPU; give --arch=cpu when the model is first compiled");
}

static void emitSpace(Worker &worker, kernel::FuncOp kernel, kernel::SpaceOp space) {
  auto isOnePass = [](kernel::ReduceOp op) {
    return llvm::is_contained({kernel::Combiner::ExpSum, kernel::Combiner::SquaredDeviation},
                              op.getCombiner());
  };
  if (kernel.hasInstances() || kernel.getLastBlockSpace() ||
      llvm::any_of(space.getOps<kernel::ReduceOp>(), isOnePass))
    refuse(kernel);
  switch (space.getKind()) {
  case kernel::Kind::Loop:
    return emitLoop(worker, space);
  case kernel::Kind::Row:
    return emitRows(worker, space);
  case kernel::Kind::Column:
    return emitColumns(worker, space);
  case kernel::Kind::Scan:
    return emitScan(worker, space);
  default:
    refuse(kernel);
  }
}

KernelTasks emitKernel(kernel::FuncOp kernel, ModuleOp module, const Isa &isa) {
  Worker worker(kernel, module, isa);
  TypeSwitch<Operation *>(&kernel.getBody()->front())
      .Case([&](kernel::SpaceOp op) { emitSpace(worker, kernel, op); })
      .Case([&](kernel::AttentionOp op) {
        op.getLogSumExp() ? refuse(kernel) : emitAttention(worker, op);
      })
      .Case([&](kernel::ContractionOp op) {
        (op.getDepthwise() ? emitDepthwise : emitContraction)(worker, op);
      })
      .Case([&](kernel::DecodeAttentionOp op) { emitDecodeAttention(worker, op); })
      .Case([&](kernel::MatvecOp op) { op.getStaged() ? refuse(kernel) : emitMatvec(worker, op); })
      .Case([&](kernel::PanelsOp op) {
        (op.getWinograd() ? emitWinogradPanels : emitPanels)(worker, op);
      })
      .Case([&](kernel::RadixPassOp op) { emitRadixPass(worker, op); })
      .Case([&](kernel::WinogradOp op) { emitWinograd(worker, op); })
      .Default([&](Operation *) { refuse(kernel); });
  return worker.tasks;
}

} // namespace tcc::cpu
