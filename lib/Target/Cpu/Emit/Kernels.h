// One emitter for each kind of kernel. It divides the work into tasks, in the same way for every
// instruction set, and no task's result depends on which thread does it.
#pragma once

#include "Worker.h"

namespace tcc::cpu {

/// Adds the kernel's function to `module`. It only reads `kernel`, so several threads may emit at
/// once, each into its own module. Throws tcc::Error.
KernelTasks emitKernel(kernel::FuncOp kernel, mlir::ModuleOp module, const Isa &isa);

void emitLoop(Worker &worker, kernel::SpaceOp space);
void emitRows(Worker &worker, kernel::SpaceOp space);
void emitColumns(Worker &worker, kernel::SpaceOp space);
void emitScan(Worker &worker, kernel::SpaceOp space);

void emitAttention(Worker &worker, kernel::AttentionOp op);
void emitContraction(Worker &worker, kernel::ContractionOp op);
void emitDecodeAttention(Worker &worker, kernel::DecodeAttentionOp op);
void emitMatvec(Worker &worker, kernel::MatvecOp op);
void emitDepthwise(Worker &worker, kernel::ContractionOp op);
void emitPanels(Worker &worker, kernel::PanelsOp op);
void emitRadixPass(Worker &worker, kernel::RadixPassOp op);
void emitWinograd(Worker &worker, kernel::WinogradOp op);
void emitWinogradPanels(Worker &worker, kernel::PanelsOp op);

} // namespace tcc::cpu
