#include "ApplyTuning.h"

#include "prim/Attributes.h"

#include "mlir/IR/Builders.h"

using namespace mlir;

namespace tcc {

void applyTuning(ModuleOp program, const TuningFile &file, const CompileOptions &options) {
  mlir::Builder b(program.getContext());
  NamedAttrList choices;
  for (const auto &[key, choice] : file.choices)
    if (!key.empty())
      choices.append(key, b.getStringAttr(choice.use));
  prim::tuningAttribute.set(
      program, prim::TuningAttr::get(b.getContext(), b.getStringAttr(file.device),
                                     b.getStringAttr(file.libraries),
                                     choices.getDictionary(b.getContext()), options.allowAtomics));
}

void warnIfTuningMisfits(ModuleOp program, const TuningFile &file, const CompileOptions &options) {
  if (file.device.empty())
    return;
  auto warn = [&] { return emitWarning(program.getLoc()) << options.tuning.string(); };
  auto missing =
      llvm::filter_to_vector(prim::tunablesAttribute.of(program), [&](prim::TunableAttr tunable) {
        return !file.choices.contains(tunable.getKey().str());
      });
  if (!options.archs.empty() &&
      llvm::none_of(options.archs, [&](Arch arch) { return arch.runsOn(file.arch); }))
    warn() << " was made on " << file.device
           << ", which --arch leaves out; run tcc tune on the GPU that the model is for";
  else if (!file.isFinished)
    warn() << " is unfinished; run tcc tune again, which resumes";
  else if (!missing.empty())
    warn() << " was made for another model or other flags, and lacks " << missing.size()
           << " of its choices, such as '" << missing.front().getKey().getValue()
           << "'; run tcc tune with these flags";
}

} // namespace tcc
