// A joint graph returns its loss and, for a loss gradient of 1, the gradients that PyTorch derived.
#pragma once

#include "aten/Aten.h"
#include "prim/Port.h"
#include "tcc/Support/Json.h"

#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace tcc::importer {

class JointGraph {
public:
  /// Whether an output spec of this kind is one of a joint graph's.
  static bool isItsOutput(llvm::StringRef kind);

  /// Without `wantsGradients` the gradients are plain outputs. With it they become the loss's
  /// derivatives, so that differentiation finds them in place of deriving its own.
  explicit JointGraph(bool wantsGradients) : wantsGradients(wantsGradients) {}

  /// Takes note of the loss or a gradient, and returns its name if it is to be an output.
  std::optional<std::string> addOutput(llvm::StringRef kind, const Json &spec, mlir::Value value);

  bool isJoint() const { return static_cast<bool>(loss); }

  /// Does nothing unless the graph is a joint one. Ties must not have been joined yet.
  void connect(mlir::ImplicitLocOpBuilder &builder, llvm::MutableArrayRef<prim::Port> argumentPorts,
               llvm::MutableArrayRef<mlir::Value> results,
               llvm::ArrayRef<prim::Port> resultPorts) const;

private:
  struct Gradient {
    prim::Role of;
    std::string name;
    mlir::Value value;
  };

  bool wantsGradients;
  mlir::Value loss;
  std::vector<Gradient> gradients;
};

} // namespace tcc::importer
