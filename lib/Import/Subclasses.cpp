#include "Subclasses.h"

#include "aten/Aten.h"
#include "tcc/Support/Error.h"

using namespace mlir;

namespace tcc::importer {

/// The attribute that `op` takes out of a subclass, or null.
static StringAttr attributeTakenBy(Operation *op) {
  auto call = dyn_cast<aten::CallOp>(op);
  if (!call || call.getTarget() != "export::access_subclass_inner_tensor" ||
      call.getNumResults() != 1 || call.getValues().size() != 2)
    return {};
  return dyn_cast<StringAttr>(call.getValues()[1]);
}

void unwrapSubclasses(Block &body, SmallVectorImpl<prim::Port> &ports, const Pt2Archive &archive,
                      bool wantsGradients) {
  // An inner tensor goes to the end, so one that is a subclass too has its turn.
  for (unsigned index = 0; index < ports.size();) {
    prim::Port outer = ports[index];
    const Pt2Tensor *stored = outer.role == prim::Role::Input ? nullptr : archive.find(outer.name);
    if (!stored || !stored->isSubclass) {
      ++index;
      continue;
    }
    require(!wantsGradients || !outer.requiresGrad, "cannot train '", outer.name,
            "': it is a tensor subclass, whose gradient the file does not have");
    llvm::StringMap<Value> parts;
    for (Operation *user : llvm::to_vector(body.getArgument(index).getUsers())) {
      StringAttr attribute = attributeTakenBy(user);
      require(attribute != nullptr, "cannot use '", outer.name, "': ", stored->problem,
              "; save the program after run_decompositions()");
      Value &part = parts[attribute];
      if (!part) {
        std::string name = concatenate(outer.name, ".", attribute.str());
        const Pt2Tensor *inner = archive.find(name);
        require(inner && (inner->isSubclass || inner->problem.empty()), "cannot use '", name,
                "': ", inner ? inner->problem : "the file does not hold it");
        part = body.addArgument(user->getResult(0).getType(), user->getLoc());
        ports.push_back(outer);
        ports.back().name = name;
        ports.back().requiresGrad = false;
      }
      user->getResult(0).replaceAllUsesWith(part);
      user->erase();
    }
    body.eraseArgument(index);
    ports.erase(ports.begin() + index);
  }
}

} // namespace tcc::importer
