// The pipelines that tcc-opt offers. Their options are the flags of tcc.
#include "Flags.h"
#include "tcc/Driver/Pipeline.h"
#include "tcc/Driver/Registration.h"
#include "tcc/FakeProp/Passes.h"
#include "tcc/Plan/Passes.h"
#include "tcc/Target/Cpu/CpuTarget.h"
#include "tcc/Target/Cpu/Passes.h"
#include "tcc/Target/Cuda/CudaTarget.h"
#include "tcc/Target/Cuda/Passes.h"

#include "mlir/Pass/PassRegistry.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace tcc {

static void addNamedPipeline(Form form, OpPassManager &passes, StringRef flags) {
  SmallVector<StringRef> words = {"the input", "--emit=plan"};
  llvm::SplitString(flags, words);
  std::optional<Request> request = parseFlags(Arguments({words.begin(), words.end()}));
  require(request && request->options.models.size() == 1, "expected only the flags of a compile");
  const CompileOptions &options = request->options;
  refuseImportFlags(options);

  require(!options.forCpu || options.archs.empty(),
          "a pipeline is for the CPU or for GPUs, not for both");
  if (options.forCpu)
    passes.addPass(createDescribeCpuPass());
  if (!options.archs.empty())
    passes.addPass(
        createDescribeGpusPass({llvm::map_to_vector(options.archs, std::mem_fn(&Arch::name))}));
  if (form == Form::Prim)
    passes.addPass(createFunctionalizePass());
  addPassesTo(form, passes, options, options.forCpu ? cpuTarget() : cudaTarget());
  if (form == Form::Plan)
    passes.addPass(createVerifyPlanPass());
}

void registerPipelines() {
  auto add = [](Form form, StringRef name, StringRef summary) {
    auto build = [form](OpPassManager &passes, StringRef flags,
                        function_ref<LogicalResult(const Twine &)> reportError) {
      try {
        addNamedPipeline(form, passes, flags);
        return success();
      } catch (const Error &error) {
        return reportError(error.what());
      }
    };
    registerPassPipeline(name, summary, build,
                         [](function_ref<void(const mlir::detail::PassOptions &)>) {});
  };
  add(Form::Prim, "tcc-aten-to-prim", "What tcc does up to --emit=prim, given its flags");
  add(Form::Kernel, "tcc-prim-to-kernel", "What tcc does from --emit=prim to --emit=kernel");
  add(Form::Plan, "tcc-kernel-to-plan", "What tcc does from --emit=kernel to --emit=plan");
}

} // namespace tcc
