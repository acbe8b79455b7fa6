// An op's location is its Python line, a FileLineColLoc, wrapped in a NameLoc of its module path
// ("model.layers.0.mlp") if it has one. Fusion joins such locations in a FusedLoc.
#pragma once

#include "tcc/Support/Error.h"

#include "mlir/IR/Location.h"
#include "llvm/ADT/DenseSet.h"

namespace tcc {

/// An error that a pass finds at one op.
struct ErrorAt : Error {
  ErrorAt(mlir::Location location, const std::string &message)
      : Error(message), location(location) {}
  mlir::Location location;
};

/// The distinct source lines behind a location, in order.
inline llvm::SmallVector<mlir::FileLineColLoc> sourceLines(mlir::Location location) {
  llvm::SmallDenseSet<mlir::Attribute> seen;
  llvm::SmallVector<mlir::FileLineColLoc> lines;
  location->walk([&](mlir::Location part) {
    if (auto line = llvm::dyn_cast<mlir::FileLineColLoc>(part); line && seen.insert(line).second)
      lines.push_back(line);
    return mlir::WalkResult::advance();
  });
  return lines;
}

/// The distinct module paths behind a location, in order.
inline llvm::SmallVector<llvm::StringRef> modulePaths(mlir::Location location) {
  llvm::SmallDenseSet<mlir::Attribute> seen;
  llvm::SmallVector<llvm::StringRef> paths;
  location->walk([&](mlir::Location part) {
    if (auto named = llvm::dyn_cast<mlir::NameLoc>(part);
        named && seen.insert(named.getName()).second)
      paths.push_back(named.getName());
    return mlir::WalkResult::advance();
  });
  return paths;
}

} // namespace tcc
