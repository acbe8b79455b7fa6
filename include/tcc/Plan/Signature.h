// A planned program as its caller sees it. The object, its header and the report all read this.
#pragma once

#include "plan/Plan.h"
#include "prim/Port.h"

#include "llvm/ADT/MapVector.h"

#include <set>

namespace tcc::plan {

struct Signature {
  /// Each tensor once, however many entry points touch it.
  struct Tensor {
    prim::Port port;
    prim::TensorType type;
    /// An input or state that forward changes.
    bool updated = false;
    /// Of a gradient or an output gradient: the index of what it is the gradient of.
    std::optional<size_t> primal;
  };

  /// A tensor that the caller passes to a call, as opposed to one that the model holds.
  struct Argument {
    size_t tensor;
    bool written;
  };

  struct Entry {
    mlir::func::FuncOp function;
    std::vector<Argument> arguments;
  };

  /// A size that each call chooses: the input's size along `dim` is scale * symbol + offset.
  struct Symbol {
    AtomRef atom;
    size_t tensor;
    int64_t dim;
    int64_t scale;
    int64_t offset;
  };

  /// Throws tcc::Error if the entry points disagree about a port.
  explicit Signature(mlir::ModuleOp program);

  bool hasBackward() const;
  bool trains() const;
  /// All the device memory of a run, by what it holds.
  llvm::MapVector<llvm::StringRef, Expr> memoryParts() const;
  /// The index in `tensors` of an argument of an entry point.
  size_t indexOf(mlir::Value argument) const { return indices.at(argument); }

  mlir::ModuleOp program;
  MemoryOp memory;
  std::vector<Tensor> tensors;
  /// As prim::entryPointsOf gives them.
  std::vector<Entry> entries;
  std::vector<Symbol> symbols;
  /// The number of elements of each tensor that the ranks divide, each number once.
  std::set<int64_t> shares;

private:
  void addEntry(mlir::func::FuncOp function);
  size_t addTensor(const prim::Port &port, prim::TensorType type, bool inForward);
  void findSymbols();

  std::map<std::tuple<prim::Role, prim::Role, std::string>, size_t> byName;
  llvm::DenseMap<mlir::Value, size_t> indices;
};

} // namespace tcc::plan
