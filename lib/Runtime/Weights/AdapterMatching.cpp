#include "AdapterMatching.h"

#include "tcc/Support/AdapterNames.h"
#include "tcc/Support/Error.h"

#include <algorithm>
#include <map>
#include <set>

namespace tcc::runtime {
namespace {

void addOnce(std::vector<std::string> &names, const std::string &name) {
  if (!name.empty() && std::ranges::find(names, name) == names.end())
    names.push_back(name);
}

/// An adapter's copy of a module loads from any name of the original, which may be tied.
void addNamesInBaseFile(std::vector<NamedTensor> &tensors) {
  std::map<std::string, std::vector<std::string>> ties;
  for (const NamedTensor &tensor : tensors)
    for (const std::string &name : tensor.names)
      ties[name] = tensor.names;
  for (NamedTensor &tensor : tensors)
    for (const std::string &name : std::vector(tensor.names)) {
      AdapterName parsed(name);
      addOnce(tensor.names, parsed.inBaseFile);
      for (const std::string &tied : ties[parsed.original])
        addOnce(tensor.names, AdapterName(tied).inBaseFile);
    }
}

} // namespace

AdapterMatching::AdapterMatching(const std::vector<NamedTensor> &tensors,
                                 const std::vector<bool> &isRead) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    AdapterName name(tensors[i].names.front());
    belongsToAdapter.push_back(name.isOfAdapter());
    hasLora |= name.isLora();
    if (isRead[i])
      addOnce(activeAdapters, name.adapter);
  }
}

Part AdapterMatching::partIn(const std::vector<std::string> &names) const {
  auto isSpelledAsInModel = [](const std::string &name) { return AdapterName(name).isLora(); };
  if (!hasLora || std::ranges::any_of(names, isSpelledAsInModel))
    return Part::Whole;
  return std::ranges::any_of(names, isInAdapterFile) ? Part::Adapter : Part::Base;
}

void AdapterMatching::addNamesInAdapterFile(std::vector<NamedTensor> &tensors) const {
  require(activeAdapters.size() == 1, "it holds one adapter, and the model runs ",
          activeAdapters.size(), "; export the model with one active adapter");
  for (NamedTensor &tensor : tensors)
    for (const std::string &name : std::vector(tensor.names))
      if (AdapterName parsed(name); parsed.adapter == activeAdapters.front())
        addOnce(tensor.names, parsed.inAdapterFile);
}

NameMatches AdapterMatching::match(std::vector<NamedTensor> tensors,
                                   const std::vector<std::string> &names) const {
  Part part = partIn(names);
  if (part == Part::Base)
    addNamesInBaseFile(tensors);
  if (part == Part::Adapter)
    addNamesInAdapterFile(tensors);
  NameMatches matches = matchNames(tensors, names);

  std::set<std::string> seen(matches.ofExtraLayers.begin(), matches.ofExtraLayers.end());
  for (const std::vector<std::string> &taken : matches.names)
    seen.insert(taken.begin(), taken.end());
  for (const std::string &name : names)
    if (!seen.contains(name) &&
        (part == Part::Adapter || isInAdapterFile(name) || AdapterName(name).isLora()))
      matches.ofExtraLayers.push_back(name);
  return matches;
}

} // namespace tcc::runtime
