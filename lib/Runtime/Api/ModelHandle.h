#pragma once

#include "Api.h"
#include "Model.h"

#include <mutex>

struct tcc_model : tcc::runtime::Model { // NOLINT(readability-identifier-naming)
  using Model::Model;
  /// Held by the thread that is in a function of the model. A custom op may call back.
  mutable std::recursive_mutex user;
};

namespace tcc::runtime {

template <typename Body> tcc_status exclusively(const tcc_model *model, Body body) noexcept {
  return guarded([&] {
    std::unique_lock lock(TCC_NOT_NULL(model)->user, std::try_to_lock);
    if (!lock)
      failWith(TCC_IN_USE, "another thread is using this model; let one thread at a time call it, "
                           "or give each a model of its own with share_state");
    body();
  });
}

} // namespace tcc::runtime
