/// A LoRA model has two parts, the base and the adapter. Their files spell its names differently.
#pragma once

#include "NameMatching.h"

namespace tcc::runtime {

/// What a source of weights is to the model. To one without an adapter, each is Whole.
enum class Part { Whole, Base, Adapter };

class AdapterMatching {
public:
  AdapterMatching() = default;
  /// `isRead` tells the adapter that the model runs from others that it only holds.
  AdapterMatching(const std::vector<NamedTensor> &tensors, const std::vector<bool> &isRead);

  bool hasAdapter() const { return hasLora; }
  bool isOfAdapter(size_t tensor) const { return hasLora && belongsToAdapter[tensor]; }
  Part partIn(const std::vector<std::string> &names) const;

  /// As matchNames. An adapter's tensors that the model lacks count as extra layers.
  NameMatches match(std::vector<NamedTensor> tensors, const std::vector<std::string> &names) const;

private:
  void addNamesInAdapterFile(std::vector<NamedTensor> &tensors) const;

  bool hasLora = false;
  std::vector<bool> belongsToAdapter;
  std::vector<std::string> activeAdapters;
};

} // namespace tcc::runtime
