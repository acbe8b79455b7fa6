// From kernel.func to PTX and cubins. These functions use the context's threads, give the same
// bytes with any number of them, and throw tcc::Error.
#pragma once

#include "tcc/Target/Cuda/Arch.h"
#include "tcc/Target/DeviceCode.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"

#include <filesystem>
#include <set>

namespace tcc {

/// Emits the kernels of `program` into a module of gpu.modules. With `together`, into just one.
mlir::OwningOpRef<mlir::ModuleOp> emitDeviceModules(mlir::ModuleOp program,
                                                    const std::set<Arch> &archs, bool together);
/// Lowers those to the llvm and nvvm dialects.
void addNvvmPasses(mlir::OpPassManager &passes);
/// Gives each lowered gpu.module the PTX for each of `archs`, the oldest first.
DeviceCode generatePtx(mlir::ModuleOp lowered, const std::set<Arch> &archs,
                       const std::filesystem::path &libdevice);

/// How the cubins for one architecture are made.
struct Assembler {
  Arch arch;
  std::filesystem::path ptxas;
  bool optimizes;
};
/// Adds a cubin from each of `assemblers` to each module, and the kernels' resources.
void assemble(mlir::MLIRContext &context, DeviceCode &code, llvm::ArrayRef<Assembler> assemblers);

} // namespace tcc
