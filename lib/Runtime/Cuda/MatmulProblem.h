#pragma once

#include "tcc/Support/DType.h"

#include <compare>
#include <cstddef>

namespace tcc::runtime {

/// How a batch of row-major matrices lies in memory, in elements.
struct MatrixLayout {
  int64_t leadingDimension;
  int64_t batchStride;
  bool transposed;
  auto operator<=>(const MatrixLayout &) const = default;
};

/// As in abi::Matmul, with no size 0.
struct MatmulShape {
  DType inputType, outputType;
  bool allowTf32;
  int64_t batch, m, n, k;
  MatrixLayout a, b, d;
  int64_t biasStride; ///< From one matrix's bias to the next one's.
  DType typeOfB;
  bool isScaled, fastAccumulation;
  auto operator<=>(const MatmulShape &) const = default;
};

/// Everything that the choice of an algorithm depends on.
struct MatmulProblem {
  MatmulShape shape;
  uint32_t epilogue;
  bool joined;
  uint32_t aAlignment, bAlignment, dAlignment;
  size_t workspaceBytes;
  int64_t offer; ///< As in abi::Step.

  auto operator<=>(const MatmulProblem &) const = default;

  template <typename Visit> void forEachField(Visit visit) {
    visit("a_type", shape.inputType);
    visit("b_type", shape.typeOfB);
    visit("d_type", shape.outputType);
    visit("batch", shape.batch);
    visit("m", shape.m);
    visit("n", shape.n);
    visit("k", shape.k);
    visit("a_transposed", shape.a.transposed);
    visit("b_transposed", shape.b.transposed);
    visit("a_leading_dimension", shape.a.leadingDimension);
    visit("b_leading_dimension", shape.b.leadingDimension);
    visit("d_leading_dimension", shape.d.leadingDimension);
    visit("a_batch_stride", shape.a.batchStride);
    visit("b_batch_stride", shape.b.batchStride);
    visit("d_batch_stride", shape.d.batchStride);
    visit("bias_batch_stride", shape.biasStride);
    visit("a_alignment", aAlignment);
    visit("b_alignment", bAlignment);
    visit("d_alignment", dAlignment);
    visit("tf32", shape.allowTf32);
    visit("scaled", shape.isScaled);
    visit("fast_accumulation", shape.fastAccumulation);
    visit("epilogue", epilogue);
    visit("joined", joined);
    visit("workspace_bytes", workspaceBytes);
  }
};

} // namespace tcc::runtime
