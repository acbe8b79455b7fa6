/// PEFT's configuration of a model's adapter. Export bakes alpha into the graph, so only
/// tcc.export, which sees the live model, can record it.
#pragma once

#include "tcc/Runtime/Abi.h"
#include "tcc/Support/AdapterNames.h"

#include <string>
#include <utility>
#include <vector>

namespace tcc::runtime {

struct AdapterConfig {
  /// Where a checkpoint's metadata has the text.
  static constexpr const char *metadataKey = "tcc.adapter";

  explicit AdapterConfig(const abi::Program &program);

  /// Throws if both are known, and equal tensors would give other results under `otherText`.
  void requireSameEffect(std::string_view otherText, const std::string &otherName) const;
  /// Throws if making the adapter has changed the base, so that the base's own files do not fit.
  void requireUnchangedBase(const std::string &baseName) const;

  /// The contents of adapter_config.json. If it is empty, `whyUnknown` says why.
  std::string text, whyUnknown;
  /// Each key of the adapter's weights, with the model's name for that tensor.
  std::vector<std::pair<std::string, std::string>> tensors;
};

} // namespace tcc::runtime
