#pragma once

#include "Blas/Problem.h"

namespace tcc::sim::blas {

/// The operands of a problem, in host memory. C is null if beta is zero, and so is an absent bias.
struct Operands {
  double alpha = 1;
  double beta = 0;
  const std::byte *a = nullptr;
  const std::byte *b = nullptr;
  const std::byte *c = nullptr;
  const std::byte *bias = nullptr;
  std::byte *d = nullptr;
  std::byte *biasGradient = nullptr;
  std::byte *geluInput = nullptr;
};

double readScalar(int32_t type, const void *source);

/// Accumulates in f32, or f64 for f64, and rounds once to D's type.
void multiply(const Problem &problem, const Operands &operands);

} // namespace tcc::sim::blas
