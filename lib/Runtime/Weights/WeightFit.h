/// Whether the names in files of weights make up the whole model, and no more layers than it has.
#pragma once

#include "AdapterMatching.h"
#include "tcc/Runtime/Abi.h"

namespace tcc::runtime {

class WeightFit {
public:
  explicit WeightFit(const abi::Program &program);

  /// The indices of the ports of the module's state. The functions below go by this order.
  const std::vector<int64_t> &ports() const { return indices; }
  NameMatches match(const std::vector<std::string> &names) const {
    return adapterMatching.match(tensors, names);
  }
  const AdapterMatching &adapter() const { return adapterMatching; }
  /// Whether a result could be wrong if this tensor kept its value while the others were loaded.
  bool mustBeGiven(size_t tensor) const { return isEssential[tensor]; }
  /// Whether these tensors are all that must be given for some entry, as those of its export are.
  bool servesAnEntry(const std::vector<bool> &isPresent) const;

private:
  std::vector<int64_t> indices;
  std::vector<NamedTensor> tensors;
  std::vector<bool> isEssential;
  std::vector<std::vector<size_t>> essentialByEntry; ///< Without the entries that need none.
  AdapterMatching adapterMatching;
};

/// Lines for a message, with the remedy. Each is empty if its list is.
std::string describeUncovered(const std::vector<std::string> &names);
std::string describeExtraLayers(const std::string &source, const std::vector<std::string> &names);

/// For each of `names`, its port or abi::none. Throws unless they fit, or `isPartial`.
std::vector<int64_t> matchWeights(const abi::Program &program,
                                  const std::vector<std::string> &names, bool isPartial);

} // namespace tcc::runtime
