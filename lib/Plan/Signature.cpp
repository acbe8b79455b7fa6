#include "tcc/Plan/Signature.h"

#include "tcc/Runtime/Abi.h"
#include "tcc/Support/Error.h"

using namespace mlir;

namespace tcc::plan {

using prim::Role;

static bool isWritten(Value buffer) {
  return llvm::any_of(buffer.getUsers(), [&](Operation *user) {
    return llvm::is_contained(cast<Step>(user).getWrites(), buffer);
  });
}

static bool isPassedByCaller(const prim::Port &port) {
  return (port.role == Role::Input && port.meaning != prim::Meaning::Number) ||
         port.role == Role::Output || port.role == Role::OutputGradient ||
         (port.role == Role::Gradient && port.of == Role::Input);
}

Signature::Signature(ModuleOp program) : program(program), memory(memoryOf(program)) {
  for (func::FuncOp function : prim::entryPointsOf(program))
    addEntry(function);
  findSymbols();
}

bool Signature::hasBackward() const {
  return entries.size() > 1 &&
         func::FuncOp(entries.back().function).getName() == prim::backwardName;
}

bool Signature::trains() const {
  return func::FuncOp(entries.front().function).getName() == prim::stepName;
}

static StringRef categoryOf(Role role) {
  switch (role) {
  case Role::Input:
    return "inputs";
  case Role::Output:
    return "outputs";
  case Role::Gradient:
  case Role::OutputGradient:
    return "gradients";
  case Role::Optimizer:
  case Role::Hyperparameter:
    return "optimizer";
  default:
    return "state";
  }
}

llvm::MapVector<StringRef, Expr> Signature::memoryParts() const {
  llvm::MapVector<StringRef, Expr> parts;
  for (StringRef category : {"state", "optimizer", "gradients", "inputs", "outputs"})
    parts[category] = 0;
  for (const Tensor &tensor : tensors) {
    Expr &part = parts[categoryOf(tensor.port.role)];
    part = part + tensor.type.getNumBytes();
  }
  MemoryOp blocks = memory;
  parts["saved"] = blocks.getSaved();
  parts["workspace"] = blocks.getWorkspace();
  parts["control"] = sizeof(abi::ControlBlock);
  return parts;
}

void Signature::addEntry(func::FuncOp function) {
  Entry entry{function};
  for (BlockArgument argument : function.getArguments()) {
    prim::Port port = prim::argumentPort(function, argument.getArgNumber());
    size_t index = addTensor(port, prim::typeOf(argument), entries.empty());
    indices[argument] = index;
    bool written = isWritten(argument);
    if (written && port.role != Role::Output && port.role != Role::Gradient)
      tensors[index].updated = true;
    if (isPassedByCaller(port))
      entry.arguments.push_back({index, written});
  }
  for (CollectiveOp collective : function.getOps<CollectiveOp>())
    if (collective.getKind() == prim::CollectiveKind::ReduceShares)
      for (Value whole : collective.getInputs())
        shares.insert(prim::typeOf(whole).getNumElements().constantTerm());
  entries.push_back(std::move(entry));
}

size_t Signature::addTensor(const prim::Port &port, prim::TensorType type, bool inForward) {
  std::string description = prim::nameOf(port.role).str() + " " + port.name;
  auto inForwardAs = [&](Role role) {
    auto found = byName.find({role, role, port.name});
    require(found != byName.end(), "backward has the ", description, ", but forward has no such ",
            prim::nameOf(role).str());
    require(tensors[found->second].type == type,
            "forward and backward disagree on the type of the ", description);
    return found->second;
  };

  bool isGradient = port.role == Role::Gradient || port.role == Role::OutputGradient;
  require(port.role != Role::Saved && port.role != Role::Update && !(isGradient && inForward),
          "the ", description, " cannot be an argument of this entry point");
  if (!inForward && !isGradient)
    return inForwardAs(port.role);

  Tensor tensor{port, type};
  Role of = port.role == Role::Gradient ? port.of : port.role;
  if (isGradient)
    tensor.primal = inForwardAs(port.role == Role::Gradient ? port.of : Role::Output);
  require(byName.try_emplace({port.role, of, port.name}, tensors.size()).second, "the ",
          description, " appears twice");
  tensors.push_back(std::move(tensor));
  return tensors.size() - 1;
}

void Signature::findSymbols() {
  for (auto [index, tensor] : llvm::enumerate(tensors)) {
    if (tensor.port.role != Role::Input)
      continue;
    for (auto [dim, size] : llvm::enumerate(tensor.type.getSizes())) {
      if (size.terms().size() != 1 || size.terms()[0].factors.size() != 1)
        continue;
      const Term &term = size.terms()[0];
      const AtomRef &atom = term.factors[0];
      auto isSame = [&](const Symbol &known) { return known.atom->name == atom->name; };
      if (atom->kind == Atom::Kind::Symbol && llvm::none_of(symbols, isSame))
        symbols.push_back(
            {atom, index, static_cast<int64_t>(dim), term.coefficient, size.constantTerm()});
    }
  }
}

} // namespace tcc::plan
