#include "WeightFit.h"

#include "Sizes.h"
#include "tcc/Support/Error.h"

#include <map>

namespace tcc::runtime {
namespace {

constexpr const char *howToLoadPart =
    "give --partial-weights, TCC_WEIGHTS_PARTIAL in C, or partial=True in Python.";

std::string listSome(const std::vector<std::string> &names) {
  constexpr size_t mostListed = 20;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), mostListed); ++i)
    text += "\n  " + names[i];
  if (names.size() > mostListed)
    text += concatenate("\n  and ", names.size() - mostListed, " more");
  return text;
}

} // namespace

WeightFit::WeightFit(const abi::Program &program) {
  PortUse use(program);
  Sizes constants(program);
  for (int64_t index = 0; index < program.ports.count; ++index) {
    abi::Port port = program.ports[index];
    if (!isModuleState(port))
      continue;
    indices.push_back(index);
    tensors.push_back({namesOf(port), isInStateDict(port)});
    // Old checkpoints lack batch norm's counter, and PyTorch loads them all the same.
    isEssential.push_back(isInStateDict(port) && use.isTouched(index) &&
                          constants.bytesOf(port) > 0 &&
                          !std::string_view(port.name).ends_with("num_batches_tracked"));
  }
  adapterMatching = AdapterMatching(tensors, isEssential);
  for (int64_t entry = 0; entry < program.entries.count; ++entry) {
    abi::Owner scope = scopeOf(entryOf(program, entry));
    std::vector<size_t> needed;
    for (size_t tensor = 0; tensor < indices.size(); ++tensor)
      if (isEssential[tensor] && use.has(scope, indices[tensor]))
        needed.push_back(tensor);
    if (!needed.empty())
      essentialByEntry.push_back(std::move(needed));
  }
}

bool WeightFit::servesAnEntry(const std::vector<bool> &isPresent) const {
  return essentialByEntry.empty() ||
         std::ranges::any_of(essentialByEntry, [&](const std::vector<size_t> &needed) {
           return std::ranges::all_of(needed, [&](size_t tensor) { return isPresent[tensor]; });
         });
}

std::string describeUncovered(const std::vector<std::string> &names) {
  if (names.empty())
    return "";
  return concatenate("\nthey cover only part of the model, and lack:", listSome(names),
                     "\nRename the tensors, or give all the files together. To keep the values "
                     "that these have from the export or an earlier load, ",
                     howToLoadPart);
}

std::string describeExtraLayers(const std::string &source, const std::vector<std::string> &names) {
  if (names.empty())
    return "";
  return concatenate("\n", source,
                     " has layers, or parts of layers, that the model lacks:", listSome(names),
                     "\nExport the model that these weights are of. To drop them, ", howToLoadPart);
}

std::vector<int64_t> matchWeights(const abi::Program &program,
                                  const std::vector<std::string> &names, bool isPartial) {
  WeightFit fit(program);
  NameMatches matches = fit.match(names);
  std::map<std::string, int64_t> portOf;
  std::vector<std::string> uncovered;
  Part part = fit.adapter().partIn(names);
  for (size_t i = 0; i < matches.names.size(); ++i) {
    // An adapter's copy of a module is trained, so it must not take the base's memory.
    bool isOfAdapter = fit.adapter().isOfAdapter(i);
    if (part == Part::Base && isOfAdapter)
      continue;
    for (const std::string &name : matches.names[i])
      portOf[name] = fit.ports()[i];
    if (matches.names[i].empty() && fit.mustBeGiven(i) && (part != Part::Adapter || isOfAdapter))
      uncovered.emplace_back(program.ports[fit.ports()[i]].name);
  }
  std::string problems =
      describeUncovered(uncovered) + describeExtraLayers("their source", matches.ofExtraLayers);
  require(isPartial || problems.empty(), "cannot load the weights:", problems);

  std::vector<int64_t> ports;
  ports.reserve(names.size());
  for (const std::string &name : names)
    ports.push_back(portOf.contains(name) ? portOf[name] : abi::none);
  return ports;
}

} // namespace tcc::runtime
