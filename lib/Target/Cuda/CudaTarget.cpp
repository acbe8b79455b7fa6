#include "tcc/Target/Cuda/CudaTarget.h"

#include "CompileKernels.h"
#include "Description.h"
#include "tcc/Target/Cuda/Passes.h"
#include "tcc/Transforms/Passes.h"

using namespace mlir;

namespace tcc {
namespace {

class CudaTarget : public Target {
public:
  StringRef name() const override { return cuda::targetName; }

  prim::TargetAttr describe(MLIRContext *context, ArrayRef<std::string> archs) const override {
    return cuda::describe(context, archs);
  }
  void verify(prim::TargetAttr description) const override { cuda::verify(description); }

  void addPrimPasses(OpPassManager &passes, PrimPhase phase, Precision precision) const override {
    switch (phase) {
    case PrimPhase::BeforeAutodiff:
      if (precision.tf32)
        passes.addPass(createLayOutForTf32Pass());
      return;
    case PrimPhase::BeforeDecompose:
      if (!precision.exactRounding)
        passes.addPass(createFuseGeluPass());
      return;
    case PrimPhase::BeforePartition:
      passes.addPass(createArrangeAttentionPass());
      passes.addPass(createKeepChannelsLastPass());
      passes.addPass(createChooseProductsPass({precision.exactRounding}));
      [[fallthrough]];
    case PrimPhase::AfterOptimizer:
      passes.addPass(createOrderReductionsPass());
    }
  }

  void addKernelPasses(OpPassManager &passes) const override {
    passes.addPass(createPackLaunchesPass());
  }

  DeviceCode compile(ModuleOp program, const CodeOptions &options,
                     StageRunner &runner) const override {
    return cuda::compileKernels(program, options, runner);
  }
};

} // namespace

const Target &cudaTarget() {
  static const CudaTarget target;
  return target;
}

} // namespace tcc
