#pragma once

#include "tcc/Support/Error.h"

#include <cmath>
#include <string_view>

namespace tcc::runtime {

/// The name of a hyper-parameter where the parameters are in several groups, as "group1.lr".
inline std::string inGroup(size_t group, std::string_view name) {
  return concatenate("group", group, ".", name);
}

inline std::string_view withoutGroup(std::string_view name) {
  constexpr std::string_view prefix = "group";
  size_t end = name.find_first_not_of("0123456789", prefix.size());
  bool hasGroup =
      name.starts_with(prefix) && end > prefix.size() && end < name.size() && name[end] == '.';
  return hasGroup ? name.substr(end + 1) : name;
}

/// Throws for what torch.optim refuses, and for an infinity that could only give NaN. Of a traced
/// optimizer's other hyper-parameters, tcc knows only that they are numbers.
inline void checkHyperparameter(std::string_view name, double value) {
  auto demand = [&](bool holds, std::string_view rule) {
    require(holds, "hyper-parameter '", name, "' is ", value, ", but must be ", rule);
  };
  std::string_view kind = withoutGroup(name);
  if (kind == "beta1" || kind == "beta2")
    demand(value >= 0 && value < 1, "at least 0 and below 1");
  else if (kind == "clip_norm")
    demand(value >= 0, "at least 0");
  else if (kind == "ema_decay")
    demand(value >= 0 && value <= 1, "from 0 to 1");
  else if (kind == "lr" || kind == "eps" || kind == "weight_decay" || kind == "momentum")
    demand(value >= 0 && std::isfinite(value), "finite and at least 0");
  else
    demand(!std::isnan(value), "a number");
}

} // namespace tcc::runtime
