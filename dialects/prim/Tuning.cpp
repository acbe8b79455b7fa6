#include "prim/Tuning.h"

#include "tcc/Support/Error.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace tcc::prim {

static ModuleOp programOf(Operation *op) {
  return isa<ModuleOp>(op) ? cast<ModuleOp>(op) : op->getParentOfType<ModuleOp>();
}

bool isTuned(Operation *op) { return tuningAttribute.isOn(programOf(op)); }

bool tuningAllowsAtomics(Operation *op) {
  return isTuned(op) && tuningAttribute.of(programOf(op)).getAllowsAtomics();
}

size_t chooseByTuning(Operation *op, StringRef key, ArrayRef<std::string> candidates,
                      ArrayRef<int64_t> steps) {
  ModuleOp program = programOf(op);
  TuningAttr tuning = tuningAttribute.of(program);
  if (!tuning || candidates.size() < 2)
    return 0;
  int64_t chosen = 0;
  if (auto named = tuning.getChoices().getAs<StringAttr>(key)) {
    chosen = llvm::find(candidates, named.getValue()) - candidates.begin();
    require(chosen < std::ssize(candidates), "the tuning file has '", named.str(), "' for '",
            key.str(), "', but the candidates are '", llvm::join(candidates, "', '"),
            "'; run tcc tune again with these flags");
  }
  if (llvm::none_of(tunablesAttribute.of(program),
                    [&](TunableAttr other) { return other.getKey() == key; })) {
    mlir::Builder b(op->getContext());
    tunablesAttribute.append(
        program, TunableAttr::get(b.getContext(), b.getStringAttr(key),
                                  b.getStrArrayAttr(llvm::to_vector_of<StringRef>(candidates)),
                                  chosen, b.getDenseI64ArrayAttr(steps)));
  }
  return chosen;
}

bool switchByTuning(Operation *op, StringRef key, bool byDefault) {
  auto nameOf = [](bool isOn) { return std::string(isOn ? "on" : "off"); };
  return byDefault == (chooseByTuning(op, key, {nameOf(byDefault), nameOf(!byDefault)}) == 0);
}

} // namespace tcc::prim
