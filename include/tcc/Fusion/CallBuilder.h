#pragma once

#include "tcc/Fusion/KernelTable.h"

#include "mlir/IR/IRMapping.h"

namespace tcc::fusion {

/// Builds the launches and library calls that replace the primitives of one function. A *stored*
/// value is an argument, or a primitive's result that has a buffer of its own.
class CallBuilder : public mlir::OpBuilder {
public:
  CallBuilder(mlir::Block &body, KernelTable &kernels);

  /// What stands for a stored value among the steps written so far.
  mlir::Value lowered(mlir::Value stored) const { return written.lookupOrDefault(stored); }
  bool isLowered(mlir::Value stored) const { return written.contains(stored); }
  void replace(mlir::Value stored, mlir::Value result) { written.map(stored, result); }
  /// The type of its buffer, which is that of a reshape if the function returns one.
  mlir::Type bufferType(mlir::Value stored) const {
    return returnedAs.lookup_or(stored, stored.getType());
  }

  /// A stored value for a buffer that no primitive names.
  mlir::Value addTemporary(mlir::Type type) {
    return temporaries.addArgument(type, getUnknownLoc());
  }

  /// The buffers that a call reads, one for each operand.
  llvm::SmallVector<mlir::Value> inputsOf(mlir::Operation *primitive) const;
  /// The types of the buffers that it writes, one for each result.
  llvm::SmallVector<mlir::Type> bufferTypesOf(mlir::Operation *primitive) const;
  void replaceResults(mlir::Operation *primitive, mlir::Operation *step) {
    written.map(primitive->getResults(), step->getResults());
  }

  /// Replaces a primitive with one library call that has the same operands and results.
  template <typename Call, typename... Attributes>
  Call lowerTo(mlir::Operation *primitive, const Attributes &...attributes) {
    auto call = Call::create(*this, primitive->getLoc(), bufferTypesOf(primitive),
                             inputsOf(primitive), /*outputs=*/mlir::ValueRange(), attributes...);
    replaceResults(primitive, call);
    return call;
  }

  KernelTable &kernels;

private:
  mlir::Block temporaries;
  mlir::IRMapping written;
  llvm::DenseMap<mlir::Value, mlir::Type> returnedAs;
};

} // namespace tcc::fusion
