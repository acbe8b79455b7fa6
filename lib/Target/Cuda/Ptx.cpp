#include "tcc/Support/Files.h"
#include "tcc/Target/Cuda/DeviceCode.h"
#include "tcc/Target/Machine.h"
#include "tcc/Target/Parallel.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Transforms/IPO/Internalize.h"

namespace tcc {
namespace {

/// libdevice asks __nvvm_reflect whether it may approximate, and LLVM's answer is yes unless a
/// process-wide option says otherwise. This answers first. The default for denormals is to keep
/// them.
void chooseAccurateMath(llvm::Module &module) {
  llvm::Function *reflect = module.getFunction("__nvvm_reflect");
  if (!reflect)
    return;
  for (llvm::User *user : llvm::make_early_inc_range(reflect->users())) {
    auto *call = llvm::cast<llvm::CallInst>(user);
    llvm::StringRef question;
    if (llvm::getConstantStringInfo(call->getArgOperand(0)->stripPointerCasts(), question) &&
        question.starts_with("__CUDA_PREC_")) {
      call->replaceAllUsesWith(llvm::ConstantInt::get(call->getType(), 1));
      call->eraseFromParent();
    }
  }
}

void linkLibdevice(llvm::Module &module, llvm::MemoryBufferRef bitcode) {
  if (llvm::none_of(module, [](llvm::Function &f) { return f.getName().starts_with("__nv_"); }))
    return;
  auto library = llvm::getLazyBitcodeModule(bitcode, module.getContext());
  if (!library)
    fail(bitcode.getBufferIdentifier().str(),
         " is not libdevice: ", llvm::toString(library.takeError()));
  (*library)->setTargetTriple(module.getTargetTriple());
  (*library)->setDataLayout(module.getDataLayout());

  auto internalize = [](llvm::Module &linked, const llvm::StringSet<> &imported) {
    llvm::internalizeModule(linked, [&](const llvm::GlobalValue &value) {
      return !imported.contains(value.getName());
    });
  };
  require(!llvm::Linker::linkModules(module, std::move(*library), llvm::Linker::LinkOnlyNeeded,
                                     internalize),
          "cannot link ", bitcode.getBufferIdentifier().str());
  for (llvm::Function &function : module)
    require(!function.isDeclaration() || !function.getName().starts_with("__nv_"),
            bitcode.getBufferIdentifier().str(), " does not define ", function.getName().str());
  chooseAccurateMath(module);
}

void optimize(llvm::TargetMachine &machine, llvm::Module &module) {
  llvm::PipelineTuningOptions tuning;
  tuning.LoopVectorization = false; // The emitters choose the vectors.
  tuning.LoopInterleaving = false;
  llvm::PassBuilder builder(&machine, tuning);
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  builder.registerLoopAnalyses(loops);
  builder.registerFunctionAnalyses(functions);
  builder.registerCGSCCAnalyses(components);
  builder.registerModuleAnalyses(modules);
  builder.crossRegisterProxies(loops, functions, components, modules);
  builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O3).run(module, modules);
}

DeviceModule compileToPtx(mlir::gpu::GPUModuleOp source, Arch arch,
                          llvm::MemoryBufferRef libdevice) {
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  std::unique_ptr<llvm::Module> module = mlir::translateModuleToLLVMIR(source, context);
  require(module != nullptr, "cannot translate a kernel to LLVM IR");

  DeviceModule result;
  for (llvm::Function &function : *module)
    if (function.getCallingConv() == llvm::CallingConv::PTX_Kernel)
      result.kernels.push_back(function.getName().str());

  // PTX 8.0 is CUDA 12.0, the oldest toolkit and driver that tcc supports. On sm_89, the
  // instruction that rounds to float8 came one release later.
  bool needsLater = arch.number == 89 && llvm::any_of(*module, [](llvm::Function &f) {
                      return f.getName().starts_with("llvm.nvvm.ff.to.e");
                    });
  auto machine = targetModule(*module, "nvptx64-nvidia-cuda", arch.name(),
                              needsLater ? "+ptx81" : "+ptx80", llvm::CodeGenOptLevel::Default);
  linkLibdevice(*module, libdevice);
  optimize(*machine, *module);
  result.ptx = emitFile(*machine, *module, llvm::CodeGenFileType::AssemblyFile);
  return result;
}

/// The newest of the architectures whose instructions the kernels gain from that `oldest` runs.
Arch ptxArchFor(Arch oldest) {
  for (int number : {90, 89, 86})
    if (oldest.number >= number)
      return {number};
  return {80};
}

} // namespace

DeviceCode generatePtx(mlir::ModuleOp lowered, Arch oldest,
                       const std::filesystem::path &libdevice) {
  MappedFile bitcode(libdevice);
  auto sources = llvm::to_vector(lowered.getOps<mlir::gpu::GPUModuleOp>());
  DeviceCode code{ptxArchFor(oldest), std::vector<DeviceModule>(sources.size())};
  runTasks(*lowered.getContext(), sources.size(), [&](size_t index) {
    code.modules[index] =
        compileToPtx(sources[index], code.ptxArch, {bitcode.bytes(), libdevice.native()});
  });
  return code;
}

} // namespace tcc
