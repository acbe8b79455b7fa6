// What differs between kinds of hardware. The data is the module's #prim.target (prim/Target.td),
// and this is the behaviour. A target has no state: each function reads the description from the
// IR.
//
// To add one, implement this class in a folder of lib/Target, and list it in registerDialects.
#pragma once

#include "prim/Target.h"
#include "tcc/Target/DeviceCode.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"

namespace tcc {

struct Toolchain;
enum class OperandLayout : uint8_t;
namespace fusion {
class CallBuilder;
class KernelPlan;
struct Schedule;
} // namespace fusion

/// Where a target's passes join those over primitives, in order. Whatever decides a rounding comes
/// before the partition, so that no memory budget changes a bit.
enum class PrimPhase : uint8_t {
  BeforeAutodiff,
  /// Composites such as GELU are still whole.
  BeforeDecompose,
  /// Each reduction must get its order here.
  BeforePartition,
  /// So must those that the optimizer has added.
  AfterOptimizer,
};

/// The flags that limit what a target may choose.
struct Precision {
  bool tf32 = false;
  bool exactRounding = false;
  /// There is a memory budget, so nothing may be kept twice for speed.
  bool savesMemory = false;
};

struct CodeOptions {
  /// What messages call the program.
  std::string model;
  /// The programs and files outside tcc. Without them the kernels are only checked.
  const Toolchain *toolchain = nullptr;
  /// Whether DeviceCode::text must hold every kernel.
  bool wantsText = false;
  bool wantsBinaries = true;
  /// If set, the only binary is the one that a device with this architecture number would load.
  std::optional<int> deviceArch;
  /// Whether AddressSanitizer checks the kernels' accesses, where it can.
  bool sanitizes = false;
};

/// Runs the stages of a compile, to time them and to report their diagnostics.
class StageRunner {
public:
  virtual ~StageRunner() = default;

  /// For work that is not a pass.
  virtual void stage(llvm::StringRef name, llvm::function_ref<void()> work) = 0;
  /// Runs the passes that `populate` adds, and throws if one fails. They are timed together if they
  /// have a name, and otherwise each under its own.
  virtual void runPasses(mlir::ModuleOp module,
                         llvm::function_ref<void(mlir::PassManager &)> populate,
                         llvm::StringRef name) = 0;
};

/// How a target runs a call for which it has no use of the routine in lib/Target/Calls. The methods
/// are those of CallLowering.
class OwnLowering {
public:
  virtual ~OwnLowering() = default;

  virtual OperandLayout operandLayout(mlir::Operation *call, unsigned operand) const = 0;
  virtual const char *whyUnfused() const = 0;
  virtual void lower(mlir::Operation *call, fusion::CallBuilder &b) const = 0;
};

/// Its functions throw tcc::Error.
class Target {
public:
  virtual ~Target() = default;

  /// The one that the description of `op`'s module names.
  static const Target &of(mlir::Operation *op);

  virtual llvm::StringRef name() const = 0;
  /// For these values of --arch, or with none for its default.
  virtual prim::TargetAttr describe(mlir::MLIRContext *context,
                                    llvm::ArrayRef<std::string> archs) const = 0;
  /// Refuses a description that promises more than its architectures have.
  virtual void verify(prim::TargetAttr description) const = 0;

  virtual void addPrimPasses(mlir::OpPassManager &passes, PrimPhase phase,
                             Precision precision) const = 0;

  /// How many chunks a loss over these logits takes, given what their bytes alone would ask for.
  virtual int64_t lossChunks(prim::MatmulOp projection, int64_t wanted) const = 0;
  /// Null if the usual routine serves.
  virtual const OwnLowering *loweringOf(mlir::Operation *call) const { return nullptr; }

  /// Why the hardware cannot run this as one kernel, or null.
  virtual const char *whyTooLarge(const fusion::KernelPlan &plan) const = 0;
  /// Whether the reduction `second` is small enough to end the kernel of the reduction `first`.
  virtual bool canRunInLastBlock(const fusion::KernelPlan &first,
                                 const fusion::KernelPlan &second) const = 0;
  virtual fusion::Schedule schedule(const fusion::KernelPlan &plan) const = 0;

  /// These see the steps in their final order, before memory is planned.
  virtual void addKernelPasses(mlir::OpPassManager &passes) const = 0;

  /// Compiles the kernels of a planned program, to which it may add more. The bytes do not depend
  /// on the number of threads.
  virtual DeviceCode compile(mlir::ModuleOp program, const CodeOptions &options,
                             StageRunner &runner) const = 0;
};

} // namespace tcc
