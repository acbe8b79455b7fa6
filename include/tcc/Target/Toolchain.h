// The files and programs outside tcc that a compile needs. Each function throws tcc::Error, with
// the remedy, if it finds nothing.
#pragma once

#include "tcc/Target/Cuda/Arch.h"

#include <filesystem>
#include <string>
#include <vector>

namespace tcc {

/// The user's choices. An empty path is searched for.
struct Toolchain {
  std::filesystem::path ptxas;
  std::filesystem::path libdevice;
  /// Assembles with -O0, to tell a fault of ptxas from one of tcc.
  bool ptxasUnoptimized = false;

  std::filesystem::path findPtxas() const;
  /// It passes over any that would miscompile for `arch`.
  std::filesystem::path findPtxasFor(Arch arch) const;
  std::filesystem::path findLibdevice() const;

  /// What to compile for, to run on this machine's `device`. Empty if the default will do.
  std::vector<Arch> archsToRunOn(Arch device) const;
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
