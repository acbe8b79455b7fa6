#include "tcc/Target/Cpu/CpuTarget.h"

#include "Blocking.h"
#include "CompileKernels.h"
#include "Lower/Lowerings.h"
#include "tcc/Fusion/KernelPlan.h"
#include "tcc/Fusion/Passes.h"
#include "tcc/Support/Error.h"
#include "tcc/Target/Cpu/Passes.h"
#include "tcc/Transforms/Passes.h"

using namespace mlir;

namespace tcc {

#define GEN_PASS_DEF_DESCRIBECPUPASS
#include "tcc/Target/Cpu/Passes.h.inc"

namespace {

class CpuTarget : public Target {
public:
  StringRef name() const override { return "cpu"; }

  /// An ordinary processor with AVX2. All get the same figures, and so the same sums.
  prim::TargetAttr describe(MLIRContext *context, ArrayRef<std::string>) const override {
    constexpr int64_t kibi = 1024, gigaflops = 400;
    return prim::TargetAttr::get(
        context, name(), ArrayAttr::get(context, {}), /*cores=*/8, /*threads_per_core=*/1,
        /*vector_bytes=*/32, /*registers_per_core=*/128, /*registers_per_thread=*/128,
        /*shared_bytes_per_core=*/512 * kibi, /*shared_bytes_per_block=*/512 * kibi,
        /*cache_bytes=*/32 * kibi * kibi, /*gigabytes_per_second=*/50,
        /*bytes_in_flight_per_core=*/kibi, gigaflops, gigaflops, gigaflops,
        /*launch_nanoseconds=*/200, /*matmul_workspace_bytes=*/1, /*float8_matmul=*/false,
        /*fused_gelu=*/false);
  }

  void verify(prim::TargetAttr description) const override {
    require(!description.getFloat8Matmul(), "the target has float8_matmul, but a CPU lacks it");
  }

  void addPrimPasses(OpPassManager &passes, PrimPhase phase, Precision precision) const override {
    switch (phase) {
    case PrimPhase::BeforeAutodiff:
      passes.addPass(createPrepareCpuCallsPass({!precision.exactRounding}));
      return;
    case PrimPhase::BeforeDecompose:
      if (!precision.savesMemory)
        passes.addPass(createAllowPackedWeightsPass());
      return;
    case PrimPhase::BeforePartition:
      passes.addPass(createKeepChannelsLastPass());
      [[fallthrough]];
    case PrimPhase::AfterOptimizer:
      passes.addPass(createOrderCpuReductionsPass());
    }
  }

  /// Each chunk packs the weight again.
  int64_t lossChunks(prim::MatmulOp projection, int64_t wanted) const override {
    int64_t rows = projection.getType().getSizes().front().hint();
    return std::min(wanted, llvm::divideCeilSigned(rows, cpu::Blocking::mostRows));
  }

  const OwnLowering *loweringOf(Operation *call) const override {
    if (isa<prim::MatmulOp, prim::GroupedMatmulOp>(call))
      return &cpu::matmulLowering();
    return isa<prim::ConvolutionOp>(call) ? &cpu::convolutionLowering() : nullptr;
  }

  const char *whyTooLarge(const fusion::KernelPlan &plan) const override {
    bool loops = llvm::any_of(plan.members(), [](const fusion::Node *member) {
      return isa<prim::SearchOp, prim::SegmentSumOp>(member->op);
    });
    return loops && plan.reduction()
               ? "a loop for each element would keep the reduction from vectors"
               : nullptr;
  }

  bool canRunInLastBlock(const fusion::KernelPlan &, const fusion::KernelPlan &) const override {
    return false;
  }

  /// The emitters choose the loops and the vectors, for each instruction set.
  fusion::Schedule schedule(const fusion::KernelPlan &plan) const override {
    using kernel::Kind;
    const fusion::Node *first = plan.members().front();
    const std::optional<ReductionSpace> &space = plan.reduction();
    if (!space)
      return {.kind = Kind::Loop, .sizes = {plan.points()}, .seldom = first->isSeldom()};
    Shape sizes = {space->outer, space->length, space->columns};
    if (isa<prim::CumulativeOp>(first->op))
      return {Kind::Scan, sizes};
    if (space->isRow())
      return {Kind::Row, {space->outer, space->length}};
    return {Kind::Column, sizes};
  }

  void addKernelPasses(OpPassManager &passes) const override {
    passes.addPass(createFuseEpiloguesPass());
  }

  DeviceCode compile(ModuleOp program, const CodeOptions &options,
                     StageRunner &runner) const override {
    return cpu::compileKernels(program, options, runner);
  }
};

} // namespace

struct DescribeCpu : impl::DescribeCpuPassBase<DescribeCpu> {
  void run(ModuleOp program) override {
    prim::targetAttribute.set(program, cpuTarget().describe(&getContext(), {}));
  }
};

const Target &cpuTarget() {
  static const CpuTarget target;
  return target;
}

} // namespace tcc
