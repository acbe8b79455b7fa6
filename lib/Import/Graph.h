#pragma once

#include "Sizes.h"
#include "aten/Aten.h"
#include "tcc/Support/Json.h"

#include "llvm/ADT/DenseMap.h"

namespace tcc::importer {

/// The node behind each op.
using Origins = llvm::DenseMap<mlir::Operation *, Json>;

/// Reports each distinct reason for which `GraphImporter::refuse` has built a call under `root`.
void reportRefusals(mlir::Operation *root);

/// Builds the nodes of one graph as aten ops. A node with a fault becomes a refused call. Any other
/// fault is a tcc::Error.
class GraphImporter {
public:
  GraphImporter(mlir::ImplicitLocOpBuilder &builder, const Json &graph, const Sizes &symbols,
                Origins &origins);

  /// The entry of `tensor_values`.
  Json metadataOf(std::string_view name) const;
  aten::TensorType typeOf(std::string_view name) const;
  void define(std::string_view name, mlir::Value value) { values[name] = value; }
  mlir::Value lookUp(std::string_view name) const;

  void importNodes();
  /// Defines `names` by a call that tcc/Import/Refused.h describes.
  void refuse(llvm::StringRef target, llvm::ArrayRef<std::string_view> names, const char *reason);

private:
  /// A value that a node or graph defines.
  struct Defined {
    std::string_view name;
    /// Null for a tensor.
    mlir::Type numberType;
  };

  llvm::SmallVector<Defined> definedBy(const Json &arguments) const;
  llvm::SmallVector<mlir::Type> typesOf(llvm::ArrayRef<Defined> outputs) const;
  mlir::Attribute readArgument(const Json &argument, llvm::SmallVectorImpl<mlir::Value> &operands);
  mlir::Attribute readValue(llvm::StringRef kind, const Json &value,
                            llvm::SmallVectorImpl<mlir::Value> &operands);
  void importCall(const Json &node, llvm::StringRef target);
  template <typename Op, typename... Attributes>
  void importRegion(const Json &node, llvm::ArrayRef<Json> arguments, Attributes... attributes);
  void importFunction(const Json &argument, mlir::TypeRange given, mlir::Region &region);
  void importControlFlow(const Json &node, llvm::ArrayRef<Json> arguments, bool isLoop);
  void importScan(const Json &node, llvm::ArrayRef<Json> arguments, bool carries);
  void importNode(const Json &node);

  mlir::ImplicitLocOpBuilder &builder;
  Json graph;
  const Sizes &symbols;
  Origins &origins;
  llvm::DenseMap<llvm::StringRef, Json> recorded;
  llvm::DenseMap<llvm::StringRef, mlir::Value> values;
};

} // namespace tcc::importer
