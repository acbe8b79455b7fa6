#include "tcc/Plan/Signature.h"

#include "tcc/Runtime/Abi.h"
#include "tcc/Support/Error.h"

using namespace mlir;

namespace tcc::plan {

using prim::EntryKind;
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

static bool belongsToEntry(Role role) {
  return role == Role::Input || role == Role::Output || role == Role::OutputGradient;
}

Signature::Signature(ModuleOp program) : program(program) {
  prim::forEachEntry(prim::primaryEntriesOf(program),
                     [&](func::FuncOp primary) { addGroup(primary); });
}

bool Signature::hasBackward() const {
  return llvm::any_of(entries,
                      [](const Entry &entry) { return entry.kind == EntryKind::Backward; });
}

bool Signature::trains() const {
  return llvm::any_of(entries, [](const Entry &entry) { return entry.kind == EntryKind::Step; });
}

std::string Signature::qualifiedName(size_t tensor) const {
  std::optional<size_t> owner = tensors[tensor].owner;
  return (owner && !hasOnePrimary() ? entries[*owner].name() + "." : "") +
         tensors[tensor].port.name;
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
    part = tensor.port.isOnHost ? part : part + tensor.type.getNumBytes();
  }
  // Entries take turns in the workspace, but each forward's saved block waits for its backward.
  Expr saved, workspace;
  for (auto [index, entry] : llvm::enumerate(entries)) {
    if (entry.primary != index)
      continue;
    MemoryOp blocks = entry.memory;
    saved = saved + blocks.getSaved();
    workspace = index == 0 ? blocks.getWorkspace() : max(workspace, blocks.getWorkspace());
  }
  parts["saved"] = saved;
  parts["workspace"] = workspace;
  if (int64_t bytes = cacheBytes())
    parts["packed_weights"] = bytes;
  parts["control"] = sizeof(abi::ControlBlock);
  return parts;
}

Expr Signature::hostBytes() const {
  Expr bytes;
  for (Entry entry : entries)
    bytes = max(bytes, entry.memory.getHost().value_or(0).range().max);
  for (const Tensor &tensor : tensors)
    bytes = tensor.port.isOnHost ? bytes + tensor.type.getNumBytes() : bytes;
  return bytes;
}

int64_t Signature::cacheBytes() const {
  int64_t end = 0;
  for (Entry entry : entries)
    for (auto cached : entry.function.getOps<CachedOp>())
      end = std::max(end, cached.getOffset() + bytesOf(cached.getResult()).constantTerm());
  return end;
}

void Signature::addGroup(func::FuncOp primary) {
  size_t first = entries.size();
  auto backward = prim::backwardOf(primary) ? std::optional(first + 1) : std::nullopt;
  for (func::FuncOp function : prim::groupOf(primary))
    addEntry({function, prim::kindOf(function), first, backward, memoryOf(primary)});
  std::vector<size_t> own = findSymbols(first);
  for (Entry &entry : llvm::drop_begin(entries, first))
    entry.symbols = own;
}

void Signature::addEntry(Entry entry) {
  func::FuncOp function = entry.function;
  DenseSet<size_t> seen;
  for (BlockArgument argument : function.getArguments()) {
    prim::Port port = prim::argumentPort(function, argument.getArgNumber());
    size_t index = addTensor(port, prim::typeOf(argument), entry);
    require(seen.insert(index).second, "the ", prim::nameOf(port.role).str(), " ", port.name,
            " appears twice");
    indices[argument] = index;
    if (port.isSharded())
      shards.insert(llvm::product_of(port.wholeSizes));
    bool written = isWritten(argument);
    if (written && port.role != Role::Output && port.role != Role::Gradient)
      tensors[index].updated = true;
    // Beside a training step, an evaluation does not decide what is trained.
    if (entry.backward && entry.kind == EntryKind::Forward)
      tensors[index].port.requiresGrad |= port.requiresGrad;
    if (isPassedByCaller(port))
      entry.arguments.push_back({index, written});
  }
  for (CollectiveOp collective : function.getOps<CollectiveOp>())
    if (collective.getKind() == prim::CollectiveKind::ReduceShards)
      for (Value whole : collective.getInputs())
        shards.insert(prim::typeOf(whole).getNumElements().constantTerm());
  entries.push_back(std::move(entry));
}

size_t Signature::addTensor(const prim::Port &port, prim::TensorType type, const Entry &entry) {
  std::string description = prim::nameOf(port.role).str() + " " + port.name;
  auto keyOf = [&](Role role, Role of) {
    return Key(belongsToEntry(of) ? std::optional(entry.primary) : std::nullopt, role, of,
               port.name);
  };
  auto knownAs = [&](const Key &key) {
    auto found = byName.find(key);
    if (found == byName.end())
      fail(entry.name(), " has the ", description, ", but ", entries[entry.primary].name(),
           " has no such ", prim::nameOf(std::get<2>(key)).str());
    require(tensors[found->second].type == type, "the entries disagree on the type of the ",
            description);
    return found->second;
  };

  bool isGradient = port.role == Role::Gradient || port.role == Role::OutputGradient;
  require(port.role != Role::Saved && port.role != Role::Update, "the ", description,
          " cannot be an argument of this entry point");
  require(!isGradient || entry.kind == EntryKind::Backward, "the ", description,
          " cannot be an argument of this entry point; a backward needs prim.entry = "
          "#prim.entry<backward, backward_of = @ITS_FORWARD>");
  Key key = keyOf(port.role, port.role == Role::Gradient ? port.of : port.role);
  bool isPrimary = entry.primary == entries.size();
  if (byName.contains(key) || (!isPrimary && !isGradient && belongsToEntry(port.role)))
    return knownAs(key);

  Tensor tensor{.port = port, .type = type, .owner = std::get<0>(key)};
  if (isGradient) {
    Role primal = port.role == Role::Gradient ? port.of : Role::Output;
    tensor.primal = knownAs(keyOf(primal, primal));
  }
  byName.emplace(key, tensors.size());
  tensors.push_back(std::move(tensor));
  return tensors.size() - 1;
}

std::vector<size_t> Signature::findSymbols(size_t primary) {
  std::vector<size_t> own;
  for (auto [index, tensor] : llvm::enumerate(tensors)) {
    if (tensor.port.role != Role::Input || tensor.owner != primary)
      continue;
    for (auto [dim, size] : llvm::enumerate(tensor.type.getSizes())) {
      if (size.terms().size() != 1 || size.terms()[0].factors.size() != 1)
        continue;
      const Term &term = size.terms()[0];
      const AtomRef &atom = term.factors[0];
      if (atom->kind != Atom::Kind::Symbol)
        continue;
      auto known =
          llvm::find_if(symbols, [&](const Symbol &s) { return s.atom->name == atom->name; });
      if (known != symbols.end()) {
        require(
            tensors[known->tensor].owner == primary, "the size ", atom->name,
            " is also that of another entry; once a program is fused, each needs names of its own");
        continue;
      }
      own.push_back(symbols.size());
      symbols.push_back(
          {atom, index, static_cast<int64_t>(dim), term.coefficient, size.constantTerm()});
    }
  }
  return own;
}

} // namespace tcc::plan
