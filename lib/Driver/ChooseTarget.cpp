#include "ChooseTarget.h"

#include "tcc/Support/Error.h"
#include "tcc/Target/Cpu/CpuTarget.h"
#include "tcc/Target/Cuda/CudaTarget.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace tcc {

static std::string nameOf(prim::TargetAttr target) {
  if (target.getArchs().empty())
    return target.getName().str();
  return llvm::join(llvm::to_vector(target.getArchs().getAsValueRange<StringAttr>()), ",");
}

const Target &chooseTarget(ModuleOp program, const CompileOptions &options, bool forCpu) {
  prim::TargetAttr own = prim::targetOf(program), chosen = own;
  if (forCpu || !options.archs.empty()) {
    chosen = (forCpu ? cpuTarget() : cudaTarget())
                 .describe(program.getContext(),
                           llvm::map_to_vector(options.archs, std::mem_fn(&Arch::name)));
    require(!prim::targetAttribute.isOn(program) || own.getName() == chosen.getName(),
            options.firstModel().string(), " has been lowered for ", nameOf(own), ", and not for ",
            nameOf(chosen), "; give this --arch when the model is first compiled");
    // The default description is that of any GPU, so --arch only narrows it.
    if (own != prim::KnownTargets::of(program.getContext()).byDefault &&
        own.withArchs(chosen.getArchs()) != chosen)
      emitWarning(program.getLoc())
          << "the file's prim.target, for " << nameOf(own) << ", gives way to that of "
          << nameOf(chosen) << "; the choices that it led to so far stay";
  }
  prim::targetAttribute.set(program, chosen);
  const Target &target = Target::of(program);
  target.verify(chosen);
  return target;
}

} // namespace tcc
