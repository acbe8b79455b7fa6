// Each fuzzer includes this once, and defines `tryInput`.
#pragma once

#include "tcc/Support/Error.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

/// May refuse the bytes with a tcc::Error. Anything else that stops it is a fault.
void tryInput(std::string_view bytes);

/// A path to a file in memory, which has these bytes until the next call.
inline std::filesystem::path fileWith(std::string_view bytes) {
  static int descriptor = memfd_create("input", 0);
  if (ftruncate(descriptor, 0) != 0 ||
      pwrite(descriptor, bytes.data(), bytes.size(), 0) != std::ssize(bytes))
    std::abort();
  return tcc::concatenate("/proc/self/fd/", descriptor);
}

// NOLINTNEXTLINE(readability-identifier-naming,misc-definitions-in-headers)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  try {
    tryInput({reinterpret_cast<const char *>(data), size});
  } catch (const tcc::Error &) { // NOLINT(bugprone-empty-catch)
  }
  return 0;
}
