#include "tcc/Driver/Pipeline.h"

#include "tcc/Autodiff/Passes.h"
#include "tcc/Distributed/Passes.h"
#include "tcc/Fusion/Passes.h"
#include "tcc/Partition/Passes.h"
#include "tcc/Plan/Passes.h"
#include "tcc/Target/Cuda/Passes.h"
#include "tcc/Train/Passes.h"
#include "tcc/Transforms/Passes.h"

using namespace mlir;

namespace tcc {

static void addGradientPasses(OpPassManager &passes, const CompileOptions &options) {
  if (!options.freeze.empty())
    passes.addPass(createFreezePass({llvm::to_vector(options.freeze)}));
  if (options.mode == Mode::Train)
    passes.addPass(createDifferentiateLossPass(options.train));
  if (options.mode != Mode::Grad)
    return;
  auto gradOutputs = llvm::to_vector(options.gradOutputs.value_or(std::vector<int64_t>()));
  if (auto [kind, number] = options.train.batchWeight; options.train.parallel.isOn)
    passes.addPass(createWeighRanksPass({kind, number, gradOutputs}));
  passes.addPass(createDifferentiatePass({gradOutputs}));
}

static void addPartitionPasses(OpPassManager &passes, const CompileOptions &options) {
  passes.addPass(createPartitionPass());
  // A saved slice is dense, so a view of it may have lost the strides that it had in forward.
  passes.addPass(createAssignLayoutsPass());
  if (options.mode == Mode::Train) {
    passes.addPass(createBuildStepPass(options.train));
    passes.addPass(createOrderReductionsPass()); // Those that the optimizer added.
  }
  if (const ParallelOptions &ranks = options.train.parallel; ranks.isOn) {
    passes.addPass(
        createReplicatePass({ranks.shardsOptimizer, ranks.fewestRanks, ranks.bucketBytes}));
    passes.addPass(createAssignLayoutsPass()); // A collective reads a dense buffer.
  }
}

/// The name of an architecture to compile for that has no float8 products, or an empty one.
static std::string archWithoutFloat8(const CompileOptions &options) {
  auto found = llvm::find_if_not(options.archs, std::mem_fn(&Arch::hasFloat8));
  return found == options.archs.end() ? "" : found->name();
}

/// Only on Hopper is the library's GELU expected to be faster than a kernel. That is not measured.
static bool libraryFusesGelu(const CompileOptions &options) {
  return !options.archs.empty() &&
         llvm::all_of(options.archs, [](Arch arch) { return arch.number == 90; });
}

void addPrimPasses(OpPassManager &passes, const CompileOptions &options) {
  bool withGradients = options.mode != Mode::Infer;
  passes.addPass(createFoldCoordinatesPass());
  if (!options.exactRounding) {
    passes.addPass(createRaisePass());
    passes.addPass(createRaiseAttentionPass({withGradients}));
  }
  passes.addPass(createSimplifyAttentionPass());
  if (const auto &[recipe, layers, coldStart] = options.float8; !recipe.empty())
    passes.addPass(
        createConvertToFloat8Pass({recipe, llvm::to_vector(layers), coldStart, withGradients}));
  if (options.tf32)
    passes.addPass(createLayOutForTf32Pass());
  addGradientPasses(passes, options);
  passes.addPass(createPadSizesPass());
  passes.addPass(createGuardStatePass());
  if (!options.exactRounding && libraryFusesGelu(options))
    passes.addPass(createFuseGeluPass());
  passes.addPass(createDecomposePass());
  passes.addPass(createEmulateFloat8Pass({archWithoutFloat8(options)}));
  passes.addPass(createSimplifyPass());
  passes.addPass(createSeparateDrawsPass());
  passes.addPass(createArrangeAttentionPass());
  passes.addPass(createKeepChannelsLastPass());
  // Whatever decides a rounding comes before the choice of what to recompute.
  passes.addPass(createChooseProductsPass({options.exactRounding}));
  passes.addPass(createOrderReductionsPass());
  passes.addPass(createAssignLayoutsPass());
  passes.addPass(createSimplifyPass());
  if (options.memoryBudget) {
    OpPassManager rest(ModuleOp::getOperationName());
    addPartitionPasses(rest, options);
    rest.addPass(createFusePass());
    addPlanPasses(rest);
    passes.addPass(createFitBudgetPass({*options.memoryBudget, {rest}}));
  }
  addPartitionPasses(passes, options);
}

void addPlanPasses(OpPassManager &passes) {
  passes.addPass(createSchedulePass());
  passes.addPass(createFillBucketsPass());
  passes.addPass(createUpdateParametersPass());
  passes.addPass(createFillBucketsPass()); // Sharded updates have added their gathers.
  passes.addPass(createPackLaunchesPass());
  passes.addPass(createPlanPass());
}

} // namespace tcc
