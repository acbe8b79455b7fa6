#pragma once

#include "Lowering.h"

namespace tcc::calls {

/// A plan.cudnn in the making. Its buffers are stored values, as in fusion::CallBuilder.
class CudnnCall {
public:
  /// In the order of abi::Fused. All sizes are constants. One without a buffer is absent.
  void addTensor(mlir::Value buffer, const Expr &offset = 0, ShapeRef sizes = {},
                 ShapeRef strides = {});
  void addFallback(mlir::FlatSymbolRefAttr kernel, mlir::ValueRange inputs,
                   mlir::ValueRange outputs);
  bool writes(mlir::Value buffer) const { return written.contains(buffer); }

  /// Replaces what the fallback writes.
  void build(fusion::CallBuilder &b, mlir::Location location, llvm::StringRef routine,
             const Expr &flops) const;

  double scale = 1;
  bool isCausal = false;
  /// What any routine asks for beside what grows with its sizes.
  int64_t scratchBytes = 1 << 20;

private:
  std::vector<std::pair<mlir::Value, llvm::SmallVector<int64_t>>> tensors;
  llvm::SmallVector<mlir::Attribute> kernels;
  std::vector<llvm::SmallVector<mlir::Value>> kernelBuffers;
  llvm::SetVector<mlir::Value> used, written;
};

} // namespace tcc::calls
