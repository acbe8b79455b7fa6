// The files and programs outside tcc that a compile needs. Each function throws tcc::Error, with
// the remedy, if it finds nothing.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tcc {

/// The user's choices. An empty path is searched for.
struct Toolchain {
  std::filesystem::path ptxas;
  std::filesystem::path libdevice;

  std::filesystem::path findPtxas() const;
  std::filesystem::path findLibdevice() const;
};

/// A C compiler, and the libtcc_runtime.a that came with tcc.
std::filesystem::path findLinker();
std::filesystem::path findRuntimeArchive();

/// The libtcc_runtime.so that came with tcc, or an empty path.
std::filesystem::path findSharedRuntime();

/// Links an object and the runtime, and returns the bytes of the shared library. `others` are
/// more files and flags for the linker.
std::string linkSharedLibrary(std::string_view object, const std::vector<std::string> &others = {});

} // namespace tcc
