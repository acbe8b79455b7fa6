#include "prim/Entry.h"
#include "tcc/Plan/Signature.h"
#include "tcc/Support/Error.h"

using namespace mlir;

namespace tcc::plan {
namespace {

std::optional<unsigned> findInput(func::FuncOp entry, const std::string &name) {
  for (unsigned index : llvm::seq(entry.getNumArguments()))
    if (prim::Port port = prim::argumentPort(entry, index);
        port.role == prim::Role::Input && port.name == name)
      return index;
  return std::nullopt;
}

/// They keep the order that they have in `forward`.
void addInputsOf(func::FuncOp other, func::FuncOp backward, func::FuncOp forward) {
  unsigned place = 0;
  for (BlockArgument argument : forward.getArguments()) {
    prim::Port port = prim::argumentPort(forward, argument.getArgNumber());
    if (port.role != prim::Role::Input)
      continue;
    if (std::optional<unsigned> own = findInput(backward, port.name))
      place = *own + 1;
    else if (findInput(other, port.name))
      (void)backward.insertArgument(place++, argument.getType(),
                                    prim::portAttributes(forward.getContext(), port),
                                    argument.getLoc());
  }
}

bool haveOneInterface(const Signature &a, const Signature &b) {
  auto ofTensor = [](const Signature::Tensor &t) {
    return std::tuple(t.port.role, t.port.name, t.type, t.updated, t.primal, t.owner);
  };
  auto haveOneList = [](const Signature::Entry &x, const Signature::Entry &y) {
    return std::ranges::equal(x.arguments, y.arguments, {}, &Signature::Argument::tensor,
                              &Signature::Argument::tensor);
  };
  return std::ranges::equal(a.tensors, b.tensors, {}, ofTensor, ofTensor) &&
         std::ranges::equal(a.entries, b.entries, haveOneList);
}

} // namespace

void alignInterfaces(ModuleOp first, ModuleOp second) {
  for (auto [a, b] :
       llvm::zip_equal(prim::primaryEntriesOf(first), prim::primaryEntriesOf(second))) {
    if (!prim::backwardOf(a) || !prim::backwardOf(b))
      continue;
    addInputsOf(prim::backwardOf(b), prim::backwardOf(a), a);
    addInputsOf(prim::backwardOf(a), prim::backwardOf(b), b);
  }
  require(haveOneInterface(Signature(first), Signature(second)),
          "with these flags the model has other state on a CPU than on a GPU, so one object cannot "
          "serve both; compile one with --arch=cpu and one without");
}

} // namespace tcc::plan
