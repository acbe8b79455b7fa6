#pragma once

#include "tcc/Runtime/Environment.h"
#include "tcc/Support/Error.h"

namespace tcc::runtime {

/// For a model that computes gradients, and exchanges nothing with other ranks.
inline void requireOneRank(int ranks) {
  require(ranks == 1 || variable("TCC_INDEPENDENT_RANKS") == "1", ranks,
          " ranks were started, but the model was compiled without --data-parallel, so each would "
          "train a model of its own; compile it with that flag, or set TCC_INDEPENDENT_RANKS=1 if "
          "that is what you want");
}

} // namespace tcc::runtime
