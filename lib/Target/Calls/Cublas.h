// What the two kinds of matmul share, as calls of cuBLASLt.
#pragma once

#include "prim/Target.h"
#include "tcc/Object/StepWriter.h"

namespace tcc::calls {

inline constexpr const char *matmulIsUnfused = "a matmul is a library call";

/// The target's workspace would be most of a small model's memory, and cuBLASLt offers only
/// algorithms that fit, so small matmuls get less.
inline int64_t scratchForMatmul(mlir::Operation *call, const Expr &flops) {
  constexpr int64_t mebibyte = 1 << 20, largeMatmul = 1 << 28;
  int64_t most = prim::targetOf(call).getMatmulWorkspaceBytes();
  return flops.range().max >= largeMatmul ? most : std::min(mebibyte, most);
}

/// `layout` is [offset, leading dimension, batch stride].
inline Record<abi::Matrix> matrixRecord(StepWriter &writer, mlir::Value buffer, ShapeRef layout,
                                        bool transposed) {
  return writer.tables.record<abi::Matrix>()
      .set(&abi::Matrix::buffer, writer.buffer(buffer))
      .set(&abi::Matrix::offset, layout[0])
      .set(&abi::Matrix::leadingDimension, layout[1])
      .set(&abi::Matrix::batchStride, layout[2])
      .set(&abi::Matrix::transposed, transposed);
}

} // namespace tcc::calls
