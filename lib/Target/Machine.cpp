#include "tcc/Target/Machine.h"

#include "tcc/Support/Error.h"

#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"

#include <mutex>

namespace tcc {

static void registerTargets() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    llvm::InitializeNativeTargetAsmParser();
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
}

std::unique_ptr<llvm::TargetMachine> targetModule(llvm::Module &module, llvm::StringRef triple,
                                                  llvm::StringRef processor,
                                                  llvm::StringRef features,
                                                  llvm::CodeGenOptLevel level) {
  registerTargets();
  module.setTargetTriple(llvm::Triple(triple));
  std::string reason;
  const llvm::Target *target = llvm::TargetRegistry::lookupTarget(module.getTargetTriple(), reason);
  if (!target)
    fail("this build of LLVM cannot compile for ", triple.str(), ": ", reason);

  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Standard;
  options.MCOptions.AsmVerbose = false;
  std::unique_ptr<llvm::TargetMachine> machine(target->createTargetMachine(
      module.getTargetTriple(), processor, features, options, llvm::Reloc::PIC_, {}, level));
  module.setDataLayout(machine->createDataLayout());
  return machine;
}

void runLlvmPasses(llvm::PassBuilder &builder, llvm::ModulePassManager passes,
                   llvm::Module &module) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  builder.registerLoopAnalyses(loops);
  builder.registerFunctionAnalyses(functions);
  builder.registerCGSCCAnalyses(components);
  builder.registerModuleAnalyses(modules);
  builder.crossRegisterProxies(loops, functions, components, modules);
  passes.run(module, modules);
}

std::string emitFile(llvm::TargetMachine &machine, llvm::Module &module,
                     llvm::CodeGenFileType type) {
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  llvm::legacy::PassManager passes;
  require(!machine.addPassesToEmitFile(passes, stream, nullptr, type),
          "this build of LLVM cannot write files for ", module.getTargetTriple().str());
  passes.run(module);
  return std::string(bytes);
}

} // namespace tcc
