// From kernel.func to PTX and cubins. These functions use the context's threads, give the same
// bytes with any number of them, and throw tcc::Error.
#pragma once

#include "tcc/Target/Cuda/Arch.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringMap.h"

#include <filesystem>

namespace tcc {

/// What ptxas reports of a kernel: the most over all architectures.
struct KernelResources {
  int64_t registers = 0;
  int64_t sharedBytes = 0;
  /// Stores and loads together.
  int64_t spillBytes = 0;
};

/// A few kernels that are compiled and loaded together.
struct DeviceModule {
  struct Cubin {
    Arch arch;
    std::string bytes;
  };
  std::vector<std::string> kernels;
  std::string ptx;
  std::vector<Cubin> cubins;
};

struct DeviceCode {
  /// The oldest architecture that runs the PTX.
  Arch ptxArch;
  std::vector<DeviceModule> modules;
  llvm::StringMap<KernelResources> resources;
};

/// Adds what lowering to LLVM IR needs.
void registerTargetDialects(mlir::DialectRegistry &registry);

/// Emits the kernels of `program` into a module of gpu.modules. With `together`, into just one.
mlir::OwningOpRef<mlir::ModuleOp> emitDeviceModules(mlir::ModuleOp program, Arch oldest,
                                                    bool together);
/// Lowers those to the llvm and nvvm dialects.
void addNvvmPasses(mlir::OpPassManager &passes);
/// Gives each lowered gpu.module its PTX, for `oldest` and all later architectures.
DeviceCode generatePtx(mlir::ModuleOp lowered, Arch oldest, const std::filesystem::path &libdevice);

/// How the cubins for one architecture are made.
struct Assembler {
  Arch arch;
  std::filesystem::path ptxas;
  bool optimizes;
};
/// Adds a cubin from each of `assemblers` to each module, and the kernels' resources.
void assemble(mlir::MLIRContext &context, DeviceCode &code, llvm::ArrayRef<Assembler> assemblers);

} // namespace tcc
