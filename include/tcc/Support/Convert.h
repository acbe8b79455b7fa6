#pragma once

#include "tcc/Support/TensorLayout.h"

namespace tcc {

/// The values of `tensor`, dense and of type `to`: its own bytes if they are that already, or else
/// the contents of `scratch`. Floats round to nearest even: once, but to float8 by way of f32, as
/// in PyTorch. Throws tcc::Error if `to` is not a float and cannot hold a value exactly.
std::string_view denseAs(DType to, const TensorView &tensor, std::string &scratch);

/// In row-major order.
std::vector<double> valuesOf(const TensorView &tensor);

/// Throws tcc::Error if a finite value of `tensor` is too large for the float type `to`.
void requireNoOverflow(DType to, const TensorView &tensor);

} // namespace tcc
