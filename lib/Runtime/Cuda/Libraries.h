/// Finds NVIDIA's libraries, or the simulator that stands in for all of them.
#pragma once

#include "tcc/Support/SharedLibrary.h"
#include "tcc/runtime.h"

namespace tcc::runtime {

/// `backend` is cuda or sim. These throw tcc::Error, with a remedy, if the library does not load.
SharedLibrary loadDriver(tcc_backend backend);
SharedLibrary loadCublasLt(tcc_backend backend);
SharedLibrary loadCudnn(tcc_backend backend);
SharedLibrary loadNccl(tcc_backend backend);

} // namespace tcc::runtime
