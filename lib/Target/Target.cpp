#include "tcc/Target/Target.h"

#include "tcc/Support/Error.h"

namespace tcc {

const Target &Target::of(mlir::Operation *op) {
  llvm::StringRef name = prim::targetOf(op).getName();
  std::string choices;
  for (const Target *target : prim::KnownTargets::of(op->getContext()).all) {
    if (target->name() == name)
      return *target;
    choices += concatenate(choices.empty() ? "" : ", ", target->name().str());
  }
  fail("the program is for the target '", name.str(), "', but tcc has only ", choices);
}

} // namespace tcc
