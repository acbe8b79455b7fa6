// The object file and its C header, as tcc/Runtime/Abi.h lays them out.
#pragma once

#include "tcc/Plan/Signature.h"
#include "tcc/Target/DeviceCode.h"

namespace tcc {

struct HostOptions {
  /// Starts every symbol. It must come from `safeModelName`.
  std::string name = "model";
  uint64_t seed = 0;
  bool allowTf32 = false;
};

/// A name like `name` from which C symbols can be made.
std::string safeModelName(llvm::StringRef name);

/// A model as one target has compiled it.
struct Compiled {
  plan::Signature signature;
  DeviceCode code;
};

/// The bytes of a position-independent object for this machine. Two programs, the GPU's first, must
/// have come through plan::alignInterfaces. Throws tcc::Error.
std::string writeObject(llvm::ArrayRef<Compiled> programs, const HostOptions &options);

std::string writeHeader(llvm::ArrayRef<Compiled> programs, llvm::StringRef name);

} // namespace tcc
