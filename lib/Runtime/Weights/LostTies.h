/// A file that was exported without weights does not say which were tied. Their values show it.
#pragma once

#include "tcc/Runtime/Abi.h"
#include "tcc/Support/TensorLayout.h"

namespace tcc::runtime {

struct LoadedParameter {
  abi::Port port;
  TensorView values;
};

/// Lines for a message about those that have equal values, other than one repeated number. Empty
/// if there are none. Each parameter has at least one dimension and one element.
std::string describeLostTies(const std::vector<LoadedParameter> &parameters);

} // namespace tcc::runtime
