#pragma once

#include "tcc/Support/Json.h"

#include "mlir/IR/Location.h"

namespace tcc::importer {

/// One entry of a Python stack trace. The texts belong to the JSON document.
struct Frame {
  llvm::StringRef file;
  unsigned line = 0;
  llvm::StringRef function;
  /// Empty if Python could not read the file.
  llvm::StringRef source;
};

/// Empty if the node has no such entry.
llvm::StringRef metadataOfNode(const Json &node, std::string_view key);
/// The name of the function or method that the model called, such as "add_", or empty.
llvm::StringRef pythonFunctionOf(const Json &node);
/// Innermost last.
llvm::SmallVector<Frame> framesOfNode(const Json &node);
bool isInsideTorch(llvm::StringRef file);
/// The innermost frame outside PyTorch, or else the innermost.
mlir::Location usersLine(mlir::MLIRContext &context, llvm::ArrayRef<Frame> frames);

/// The user's line and module behind a node, from its metadata, as Support/Locations.h has them.
mlir::Location locationOfNode(mlir::MLIRContext &context, const Json &node);

} // namespace tcc::importer
