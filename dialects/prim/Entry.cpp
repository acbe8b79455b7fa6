#include "prim/Entry.h"

#include "prim/Locations.h"

using namespace mlir;

namespace tcc::prim {

static EntryAttr entryAttrOf(func::FuncOp entry) { return entryAttribute.of(entry); }

static Entries publicFunctionsIf(ModuleOp program, function_ref<bool(func::FuncOp)> test) {
  Entries found;
  for (auto function : program.getOps<func::FuncOp>())
    if (function.isPublic() && test(function))
      found.push_back(function);
  return found;
}

static Entries backwardsOf(ModuleOp program, StringAttr forward) {
  return publicFunctionsIf(program, [&](func::FuncOp entry) {
    return kindOf(entry) == EntryKind::Backward &&
           entryAttrOf(entry).getBackwardOf().getAttr() == forward;
  });
}

EntryKind kindOf(func::FuncOp entry) {
  EntryAttr attribute = entryAttrOf(entry);
  return attribute ? attribute.getKind() : EntryKind::Forward;
}

Entries entriesOfKind(ModuleOp program, EntryKind kind) {
  return publicFunctionsIf(program, [&](func::FuncOp entry) { return kindOf(entry) == kind; });
}

Entries primaryEntriesOf(ModuleOp program) {
  return publicFunctionsIf(program, [](func::FuncOp entry) {
    return kindOf(entry) == EntryKind::Forward || kindOf(entry) == EntryKind::Step;
  });
}

Entries groupOf(func::FuncOp primary) {
  auto program = primary->getParentOfType<ModuleOp>();
  Entries group = kindOf(primary) == EntryKind::Step ? entriesOfKind(program, EntryKind::Accumulate)
                                                     : backwardsOf(program, primary.getNameAttr());
  group.insert(group.begin(), primary);
  return group;
}

Entries entryPointsOf(ModuleOp program) {
  Entries entries;
  for (func::FuncOp primary : primaryEntriesOf(program))
    entries.append(groupOf(primary));
  return entries;
}

func::FuncOp primaryOf(func::FuncOp entry) {
  auto program = entry->getParentOfType<ModuleOp>();
  if (kindOf(entry) == EntryKind::Backward)
    return program.lookupSymbol<func::FuncOp>(entryAttrOf(entry).getBackwardOf());
  return kindOf(entry) == EntryKind::Accumulate ? entriesOfKind(program, EntryKind::Step).front()
                                                : entry;
}

func::FuncOp backwardOf(func::FuncOp forward) {
  Entries found = backwardsOf(forward->getParentOfType<ModuleOp>(), forward.getNameAttr());
  return found.empty() ? nullptr : found.front();
}

void deriveEntry(func::FuncOp function, EntryKind kind, func::FuncOp forward) {
  std::string word = stringifyEntryKind(kind).str(), name = forward.getName().str();
  if (name == defaultEntryName)
    name = word;
  else if (kind != EntryKind::Step)
    name += "_" + word;
  Operation *holder = forward->getParentOfType<ModuleOp>().lookupSymbol(name);
  require(!holder || holder == forward || holder == function, "its ", word, " would be called '",
          name, "', as another entry is; rename that one");
  function.setName(name);
  entryAttribute.set(function,
                     EntryAttr::get(function.getContext(), kind,
                                    kind == EntryKind::Backward ? FlatSymbolRefAttr::get(forward)
                                                                : FlatSymbolRefAttr()));
}

void forEachEntry(const Entries &entries, function_ref<void(func::FuncOp)> visit) {
  if (entries.empty())
    return;
  bool isAlone = primaryEntriesOf(entries.front()->getParentOfType<ModuleOp>()).size() == 1;
  for (func::FuncOp entry : entries) {
    std::string lead = isAlone ? "" : concatenate("in the entry '", entry.getName().str(), "': ");
    try {
      visit(entry);
    } catch (const ErrorAt &error) {
      throw ErrorAt(error.location, lead + error.what());
    } catch (const Error &error) {
      fail(lead, error.what());
    }
  }
}

LogicalResult EntryAttr::verify(function_ref<InFlightDiagnostic()> emitError, EntryKind kind,
                                FlatSymbolRefAttr backwardOf) {
  if ((kind == EntryKind::Backward) != static_cast<bool>(backwardOf))
    return emitError() << "a backward entry, and no other, names its forward with backward_of";
  return success();
}

LogicalResult verifyEntry(func::FuncOp entry) {
  auto program = dyn_cast_or_null<ModuleOp>(entry->getParentOp());
  EntryAttr attribute = entryAttribute.of(entry);
  if (!entry.isPublic() || !program)
    return entry.emitError("only a public function of the module can be an entry");

  EntryKind kind = attribute.getKind();
  bool hasStep = !entriesOfKind(program, EntryKind::Step).empty();
  if (kind == EntryKind::Backward) {
    FlatSymbolRefAttr name = attribute.getBackwardOf();
    auto forward = program.lookupSymbol<func::FuncOp>(name);
    if (!forward || !forward.isPublic() || kindOf(forward) != EntryKind::Forward)
      return entry.emitError() << "backward_of names " << name << ", which is not a forward entry";
    if (backwardOf(forward) != entry)
      return entry.emitError() << name << " has a backward already";
    if (hasStep)
      return entry.emitError("a program with a training step cannot have a backward entry");
  } else if (kind != EntryKind::Forward) {
    if (!hasStep)
      return entry.emitError("an accumulate entry needs a step entry");
    if (entriesOfKind(program, kind).front() != entry)
      return entry.emitError() << "a program has one optimizer, and so only one "
                               << stringifyEntryKind(kind) << " entry";
  }
  return success();
}

} // namespace tcc::prim
