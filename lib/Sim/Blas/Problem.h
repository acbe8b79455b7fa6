#pragma once

#include "Range.h"
#include "Refusal.h"

#include <cublasLt.h>
#include <vector>

namespace tcc::sim::blas {

/// Zero for a type that the simulator does not multiply.
unsigned bytesOf(int32_t type);
inline bool isFloat8(int32_t type) { return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2; }

// Each member of a descriptor has the type that cublasLt.h gives its attribute.

struct MatrixLayout {
  int32_t type = 0;
  int32_t order = CUBLASLT_ORDER_COL;
  uint64_t rows = 0;
  uint64_t columns = 0;
  int64_t leadingDimension = 0;
  int32_t batchCount = 1;
  int64_t batchStride = 0;

  bool isRowMajor() const { return order == CUBLASLT_ORDER_ROW; }
  /// A line is a column or a row, whichever is contiguous.
  uint64_t lineCount() const { return isRowMajor() ? rows : columns; }
  uint64_t lineLength() const { return isRowMajor() ? columns : rows; }
  /// From the first byte of the first matrix to the last of the last, or more than any device has.
  uint64_t spanBytes() const;
  /// The memory of all the matrices, line by line.
  std::vector<Range> rangesAt(uint64_t address) const;

  friend bool operator==(const MatrixLayout &, const MatrixLayout &) = default;
};

struct MatmulDescriptor {
  int32_t computeType = 0;
  int32_t scaleType = 0;
  int32_t pointerMode = CUBLASLT_POINTER_MODE_HOST;
  int32_t transposeA = CUBLAS_OP_N;
  int32_t transposeB = CUBLAS_OP_N;
  int32_t transposeC = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  uint64_t bias = 0;
  int64_t biasBatchStride = 0;
  int32_t biasType = -1;
  uint64_t aScale = 0;
  uint64_t bScale = 0;
  int8_t fastAccumulation = 0;
  uint64_t geluInput = 0;
  int64_t geluInputLeadingDimension = 0;
};

/// D = alpha op(A) op(B) + beta C + bias, or GELU of that, where op(A) is m by k and op(B) is k by
/// n. In place of a bias it may write a bias gradient: the sum of op(A) or of op(B) over k.
struct Problem {
  /// Throws a Refusal for anything that NVIDIA's documentation forbids or the simulator lacks.
  void validate() const;

  bool transposesA() const { return operation.transposeA != CUBLAS_OP_N; }
  bool transposesB() const { return operation.transposeB != CUBLAS_OP_N; }
  bool hasEpilogue() const { return operation.epilogue != CUBLASLT_EPILOGUE_DEFAULT; }
  bool hasBias() const { return (operation.epilogue & CUBLASLT_EPILOGUE_BIAS) != 0; }
  bool hasGelu() const { return (operation.epilogue & CUBLASLT_EPILOGUE_GELU) != 0; }
  bool keepsGeluInput() const {
    return (operation.epilogue & CUBLASLT_EPILOGUE_GELU_AUX) == CUBLASLT_EPILOGUE_GELU_AUX;
  }
  bool hasGeluSlope() const { return operation.epilogue == CUBLASLT_EPILOGUE_DGELU; }
  bool sumsA() const { return operation.epilogue == CUBLASLT_EPILOGUE_BGRADA; }
  bool sumsB() const { return operation.epilogue == CUBLASLT_EPILOGUE_BGRADB; }
  uint64_t m() const { return d.rows; }
  uint64_t n() const { return d.columns; }
  uint64_t k() const { return transposesA() ? a.rows : a.columns; }
  /// Of the bias, or of its gradient.
  MatrixLayout biasLayout() const;
  MatrixLayout geluInputLayout() const {
    MatrixLayout layout = d;
    layout.leadingDimension = operation.geluInputLeadingDimension;
    return layout;
  }

  MatmulDescriptor operation;
  MatrixLayout a, b, c, d;
};

} // namespace tcc::sim::blas
