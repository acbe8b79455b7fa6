#pragma once

#include "tcc/Support/TensorLayout.h"

namespace tcc {

/// The array in the bytes of one of NumPy's .npy files. Throws tcc::Error, also for a type that tcc
/// lacks.
TensorView readNpy(std::string_view bytes);

} // namespace tcc
