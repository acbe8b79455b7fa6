#pragma once

#include "tcc/Runtime/Abi.h"
#include "tcc/Support/Quantization.h"
#include "tcc/Support/TensorLayout.h"

namespace tcc::runtime {

inline QuantizedMatrix quantizationOf(const abi::Port &port) {
  return {port.quantizedBits, port.quantizedRows, port.quantizedColumns,
          port.isQuantizedTransposed != 0};
}

// These two work on all cores, and widen only a few rows of `weight` at a time.

/// Throws tcc::Error unless it has the matrix's shape, and finite floats.
void requireQuantizable(const QuantizedMatrix &matrix, const TensorView &weight);
std::string quantize(const QuantizedMatrix &matrix, const TensorView &weight);

} // namespace tcc::runtime
