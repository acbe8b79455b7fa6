/// The C API: the version and the latest error.
#include "Api.h"

using namespace tcc;
using namespace tcc::runtime;

// NOLINTBEGIN(readability-identifier-naming): the names are those of the C header.

namespace {

thread_local std::string lastError;

} // namespace

tcc_status runtime::report(tcc_status status, const char *message) noexcept {
  try {
    lastError = message;
  } catch (const std::bad_alloc &) {
    lastError.clear();
  }
  return status;
}

int tcc_abi_version() { return TCC_ABI_VERSION; }

const char *tcc_last_error() { return lastError.c_str(); }

// NOLINTEND(readability-identifier-naming)
