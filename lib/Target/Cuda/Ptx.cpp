// Each architecture gets PTX of its own, but for most kernels LLVM would write the same text for
// all. So a module is optimized again only for an architecture that is given other IR, and its
// instructions are selected again only for one that has better ones for that IR. A wrong guess here
// costs speed, never a bit: PTX for an older architecture is right for every later one.
#include "Float8.h"
#include "Lowering.h"
#include "tcc/Support/Files.h"
#include "tcc/Target/Machine.h"
#include "tcc/Target/Parallel.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/Linker/Linker.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Transforms/IPO/Internalize.h"
#include "llvm/Transforms/Utils/Cloning.h"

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

/// A sine with its reduction of large arguments is hundreds of instructions, and the time that LLVM
/// and ptxas take grows faster than a kernel's length. So a kernel with many of them calls one
/// copy.
void shareLongFunctions(llvm::Module &module) {
  constexpr unsigned longFunction = 200;
  constexpr size_t mostCopies = 16;
  for (llvm::Function &function : module) {
    if (!function.getName().starts_with("__nv_") || function.getInstructionCount() < longFunction)
      continue;
    llvm::DenseMap<llvm::Function *, llvm::SmallVector<llvm::CallInst *>> callsIn;
    for (llvm::User *user : function.users())
      if (auto *call = llvm::dyn_cast<llvm::CallInst>(user))
        callsIn[call->getFunction()].push_back(call);
    for (auto &calls : llvm::make_second_range(callsIn))
      if (calls.size() > mostCopies)
        llvm::for_each(calls, std::mem_fn(&llvm::CallInst::setIsNoInline));
  }
}

void optimize(llvm::TargetMachine &machine, llvm::Module &module) {
  llvm::PipelineTuningOptions tuning;
  tuning.LoopVectorization = false; // The emitters choose the vectors.
  tuning.LoopInterleaving = false;
  llvm::PassBuilder builder(&machine, tuning);
  runLlvmPasses(builder, builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O3),
                module);
}

void answerHasFloat8(llvm::Module &module, Arch arch) {
  llvm::Function *question = module.getFunction(hasFloat8Function);
  if (!question)
    return;
  for (llvm::User *user : llvm::make_early_inc_range(question->users())) {
    user->replaceAllUsesWith(llvm::ConstantInt::getBool(module.getContext(), arch.hasFloat8()));
    llvm::cast<llvm::CallInst>(user)->eraseFromParent();
  }
  question->eraseFromParent();
}

/// Whether it does more with bf16 than move it, and convert it to and from f32.
bool computesInBFloat16(const llvm::Instruction &instruction) {
  auto isBFloat16 = [](const llvm::Value *v) {
    return v->getType()->getScalarType()->isBFloatTy();
  };
  if (!isBFloat16(&instruction) && llvm::none_of(instruction.operand_values(), isBFloat16))
    return false;
  if (llvm::isa<llvm::FPExtInst>(instruction))
    return !instruction.getType()->getScalarType()->isFloatTy();
  if (llvm::isa<llvm::FPTruncInst>(instruction))
    return !instruction.getOperand(0)->getType()->getScalarType()->isFloatTy();
  return !llvm::isa<llvm::LoadInst, llvm::StoreInst, llvm::BitCastInst, llvm::PHINode,
                    llvm::SelectInst, llvm::FreezeInst, llvm::ExtractElementInst,
                    llvm::InsertElementInst, llvm::ShuffleVectorInst>(instruction);
}

std::unique_ptr<llvm::TargetMachine> machineFor(llvm::Module &module, Arch arch) {
  // PTX 8.0 is CUDA 12.0, the oldest toolkit and driver that tcc supports. On sm_89, the
  // instruction that rounds to float8 came one release later.
  bool needsLater = arch.number == 89 && llvm::any_of(module, [](llvm::Function &f) {
                      return f.getName().starts_with("llvm.nvvm.ff.to.e");
                    });
  return targetModule(module, "nvptx64-nvidia-cuda", arch.name(), needsLater ? "+ptx81" : "+ptx80",
                      llvm::CodeGenOptLevel::Default);
}

std::string retarget(std::string ptx, Arch from, Arch to) {
  if (!to.hasDependentLaunch())
    for (size_t at = ptx.find("griddepcontrol."); at != std::string::npos;
         at = ptx.find("griddepcontrol.", at))
      ptx.erase(at, ptx.find(';', at) + 1 - at);
  std::string line = "\n.target " + from.name();
  return ptx.replace(ptx.find(line), line.size(), "\n.target " + to.name());
}

/// Calls `work` for each run of `archs` that agree in `feature`, or for all of them at once if that
/// does not `matter`. Each call may consume the module that it gets.
void forEachKind(llvm::Module &module, llvm::ArrayRef<Arch> archs, bool (Arch::*feature)() const,
                 bool matters,
                 llvm::function_ref<void(llvm::Module &, llvm::ArrayRef<Arch>)> work) {
  size_t without = llvm::find_if(archs, std::mem_fn(feature)) - archs.begin();
  if (!matters || without == 0 || without == archs.size())
    return work(module, archs);
  work(*llvm::CloneModule(module), archs.take_front(without));
  work(module, archs.drop_front(without));
}

/// `archs` are sorted and distinct.
DeviceModule compileToPtx(mlir::gpu::GPUModuleOp source, llvm::ArrayRef<Arch> archs,
                          llvm::MemoryBufferRef libdevice) {
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  std::unique_ptr<llvm::Module> whole = mlir::translateModuleToLLVMIR(source, context);
  require(whole != nullptr, "cannot translate a kernel to LLVM IR");

  DeviceModule result;
  for (llvm::Function &function : *whole)
    if (function.getCallingConv() == llvm::CallingConv::PTX_Kernel)
      result.kernels.push_back(function.getName().str());

  auto selectInstructions = [&](llvm::Module &module, llvm::ArrayRef<Arch> alike) {
    std::string ptx =
        emitFile(*machineFor(module, alike.front()), module, llvm::CodeGenFileType::AssemblyFile);
    for (Arch arch : alike)
      result.images.push_back(
          {abi::ImageKind::Ptx, arch.number, false, retarget(ptx, alike.front(), arch) + '\0'});
  };
  auto compile = [&](llvm::Module &module, llvm::ArrayRef<Arch> alike) {
    answerHasFloat8(module, alike.front());
    auto machine = machineFor(module, alike.front());
    linkLibdevice(module, libdevice);
    shareLongFunctions(module);
    optimize(*machine, module);
    bool computes = llvm::any_of(module, [](llvm::Function &function) {
      return llvm::any_of(llvm::instructions(function), computesInBFloat16);
    });
    forEachKind(module, alike, &Arch::hasBFloat16Arithmetic, computes, selectInstructions);
  };
  forEachKind(*whole, archs, &Arch::hasFloat8, whole->getFunction(hasFloat8Function) != nullptr,
              compile);
  return result;
}

} // namespace

DeviceCode generatePtx(mlir::ModuleOp lowered, const std::set<Arch> &archs,
                       const std::filesystem::path &libdevice) {
  MappedFile bitcode(libdevice);
  auto ptxArchs = llvm::map_to_vector(archs, std::mem_fn(&Arch::ptxArch));
  ptxArchs.erase(llvm::unique(ptxArchs), ptxArchs.end());
  auto sources = llvm::to_vector(lowered.getOps<mlir::gpu::GPUModuleOp>());
  DeviceCode code{.modules = std::vector<DeviceModule>(sources.size())};
  runTasks(*lowered.getContext(), sources.size(), [&](size_t index) {
    code.modules[index] =
        compileToPtx(sources[index], ptxArchs, {bitcode.bytes(), libdevice.native()});
  });
  if (!sources.empty())
    code.text = llvm::StringRef(code.modules.front().images.front().bytes).drop_back();
  return code;
}

} // namespace tcc
