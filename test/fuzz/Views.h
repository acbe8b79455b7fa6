#pragma once

#include "tcc/Support/TensorLayout.h"

#include <cstdlib>

/// Stops the fuzzer if a tensor that a reader accepted reaches outside its storage.
inline void checkExtent(const tcc::TensorView &view) {
  if (view.layout.storageBytes() > std::ssize(view.storage))
    std::abort();
  if (!view.storage.empty()) {
    [[maybe_unused]] volatile char first = view.storage.front(), last = view.storage.back();
  }
}
