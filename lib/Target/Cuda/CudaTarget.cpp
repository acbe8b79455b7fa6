#include "tcc/Target/Cuda/CudaTarget.h"

#include "CompileKernels.h"
#include "Description.h"
#include "Schedule.h"
#include "tcc/Fusion/Passes.h"
#include "tcc/Target/Cuda/Passes.h"
#include "tcc/Transforms/Passes.h"

using namespace mlir;

namespace tcc {

#define GEN_PASS_DEF_DESCRIBEGPUSPASS
#include "tcc/Target/Cuda/Passes.h.inc"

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
      passes.addPass(createLayOutConvolutionsPass({precision.tf32}));
      return;
    case PrimPhase::BeforeDecompose:
      if (!precision.exactRounding)
        passes.addPass(createFuseGeluPass());
      return;
    case PrimPhase::BeforePartition:
      passes.addPass(createChooseCudnnPass());
      passes.addPass(createArrangeAttentionPass());
      passes.addPass(createKeepChannelsLastPass());
      passes.addPass(createChooseMatmulsPass({precision.exactRounding}));
      [[fallthrough]];
    case PrimPhase::AfterOptimizer:
      passes.addPass(createOrderReductionsPass());
    }
  }

  int64_t lossChunks(prim::MatmulOp projection, int64_t wanted) const override {
    constexpr int64_t fewestChunks = 4;
    // Each chunk reads and writes the weight's gradient in f32, which takes as long as multiplying
    // so many rows.
    double flopsPerByte =
        prim::targetOf(projection).getFlopsPerByte(projection.getLhs().getType().getDtype());
    auto fewestRows = std::max<int64_t>(std::llround(4 * flopsPerByte), 1);
    return std::max(std::min(wanted, projection.getType().getSizes().front().hint() / fewestRows),
                    fewestChunks);
  }

  const char *whyTooLarge(const fusion::KernelPlan &plan) const override {
    return cuda::whyTooLarge(plan);
  }
  bool canRunInLastBlock(const fusion::KernelPlan &first,
                         const fusion::KernelPlan &second) const override {
    return cuda::canRunInLastBlock(first, second);
  }
  fusion::Schedule schedule(const fusion::KernelPlan &plan) const override {
    return cuda::schedule(plan);
  }

  void addKernelPasses(OpPassManager &passes) const override {
    passes.addPass(createFuseEpiloguesPass());
    passes.addPass(createFuseProloguesPass());
    passes.addPass(createFuseHorizontallyPass());
  }

  DeviceCode compile(ModuleOp program, const CodeOptions &options,
                     StageRunner &runner) const override {
    return cuda::compileKernels(program, options, runner);
  }
};

} // namespace

struct DescribeGpus : impl::DescribeGpusPassBase<DescribeGpus> {
  using Base::Base;

  void run(ModuleOp program) override {
    prim::targetAttribute.set(program, cuda::describe(&getContext(), archs));
  }
};

const Target &cudaTarget() {
  static const CudaTarget target;
  return target;
}

} // namespace tcc
