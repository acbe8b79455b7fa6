/// What the functions of the C API share: they check pointers, and turn exceptions into statuses.
#pragma once

#include "Failure.h"
#include "tcc/Runtime/Abi.h"

#include <vector>

namespace tcc::runtime {

/// Keeps the message for tcc_last_error, and returns `status`.
tcc_status report(tcc_status status, const char *message) noexcept;

template <typename Body> tcc_status guarded(Body body) noexcept {
  try {
    body();
    return TCC_OK;
  } catch (const Failure &failure) {
    return report(failure.status, failure.what());
  } catch (const Error &error) {
    return report(TCC_INVALID_ARGUMENT, error.what());
  } catch (const std::bad_alloc &) {
    return report(TCC_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception &error) {
    return report(TCC_INTERNAL_ERROR, error.what());
  }
}

template <typename T> T *notNull(T *pointer, const char *name) {
  require(pointer != nullptr, name, " is null");
  return pointer;
}
#define TCC_NOT_NULL(pointer) notNull(pointer, #pointer)

/// Fills as much of the caller's struct as both sides know.
template <typename Info> void deliver(Info *out_info, Info info) {
  info.struct_size = TCC_NOT_NULL(out_info)->struct_size;
  require(info.struct_size > sizeof(size_t), "struct_size is not set");
  std::memcpy(out_info, &info, std::min(info.struct_size, sizeof info));
}

/// As much of the caller's struct as both sides know, and else the defaults.
template <typename Options>
Options overlay(Options defaults, const Options *given, const char *initializer) {
  if (given) {
    require(given->struct_size > sizeof(size_t), "start the options from ", initializer);
    std::memcpy(&defaults, given, std::min(given->struct_size, sizeof defaults));
  }
  return defaults;
}

template <typename T> T elementOf(const abi::Table<T> &table, int index, const char *kind) {
  require(index >= 0 && index < table.count, "there is no ", kind, " ", index);
  return table[index];
}

template <typename Text>
std::vector<Text> textsOf(const char *const *texts, int count, const char *what) {
  std::vector<Text> all;
  all.reserve(std::max(count, 0));
  for (int i = 0; i < count; ++i)
    all.emplace_back(notNull(notNull(texts, what)[i], what));
  return all;
}

inline void requireWeightFlags(uint64_t flags) {
  require((flags & ~uint64_t{TCC_WEIGHTS_PARTIAL | TCC_WEIGHTS_SEPARATE}) == 0,
          "there are flags for weights that this runtime does not know");
}

} // namespace tcc::runtime
