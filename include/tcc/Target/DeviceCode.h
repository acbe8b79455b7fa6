// What a target makes of a program's kernels, for the object and the report.
#pragma once

#include "tcc/Runtime/Abi.h"
#include "tcc/Symbolic/Expr.h"

#include "llvm/ADT/StringMap.h"

#include <string>
#include <vector>

namespace tcc {

/// What a compiled kernel takes: the most over all architectures.
struct KernelResources {
  int64_t registers = 0;
  int64_t sharedBytes = 0;
  /// Stores and loads together.
  int64_t spillBytes = 0;
};

/// A few kernels that are compiled and loaded together.
struct DeviceModule {
  /// Their code for one architecture; see abi::Image. Text includes its final NUL.
  struct Image {
    abi::ImageKind kind;
    int64_t arch;
    bool archSpecific;
    std::string bytes;
    /// For the CPU: the symbol of each kernel in DeviceCode::assembly.
    std::vector<std::string> functions;
    bool isSanitized = false;
  };
  std::vector<std::string> kernels;
  std::vector<Image> images;
};

/// How the threads of a CPU share a kernel.
struct KernelTasks {
  Expr count;
  /// A guess of the time that one takes.
  Expr cycles;
  int64_t scratchBytes = 0;
};

struct DeviceCode {
  /// Those that have a binary, as --arch spells them.
  std::vector<std::string> archs;
  std::vector<DeviceModule> modules;
  llvm::StringMap<KernelResources> resources;
  /// The assembly of the first module for the oldest architecture, for people to read.
  std::string text;

  bool isForCpu = false;
  llvm::StringMap<KernelTasks> tasks;
  /// The code that becomes a part of the object's own.
  std::string assembly;
};

} // namespace tcc
