// What the passes up to fusion ask about a call. CallLowering.td describes the interface.
#pragma once

#include "mlir/IR/OpDefinition.h"

namespace tcc {

namespace fusion {
class CallBuilder;
} // namespace fusion

/// Which views a call can read in place. --tcc-assign-layouts copies the others.
enum class OperandLayout : uint8_t {
  /// Only reshapes of a whole buffer.
  Dense,
  /// Any with an offset and strides that are not negative.
  Strided,
  /// Those of them whose rows are contiguous, and aligned to 8 elements.
  AlignedRows,
  /// Those that findMatrixLayout describes.
  Matrices,
};

} // namespace tcc

#include "tcc/Analysis/CallLowering.h.inc"

namespace tcc {

/// The value whose buffer a call reads for this operand.
mlir::Value storedValueOf(mlir::OpOperand &operand);

} // namespace tcc
