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
    /// An input or state that some entry changes.
    bool updated = false;
    /// Of a gradient or an output gradient: the index of what it is the gradient of.
    std::optional<size_t> primal;
    /// The index of the primary entry that it belongs to. State and its gradients have none.
    std::optional<size_t> owner;
  };

  /// A tensor that the caller passes to a call, as opposed to one that the model holds.
  struct Argument {
    size_t tensor;
    bool written;
  };

  struct Entry {
    mlir::func::FuncOp function;
    prim::EntryKind kind;
    /// The index of the forward or step whose inputs, sizes and memory it has, which may be its
    /// own.
    size_t primary;
    /// The index of that entry's backward. With one, a call takes the saved block.
    std::optional<size_t> backward;
    MemoryOp memory;
    std::vector<Argument> arguments;
    /// Indices in Signature::symbols.
    std::vector<size_t> symbols;

    std::string name() const { return mlir::func::FuncOp(function).getName().str(); }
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

  /// Whether any entry is a backward, or a step.
  bool hasBackward() const;
  bool trains() const;
  bool hasOnePrimary() const { return entries.back().primary == 0; }
  /// The name of a port; for one of an entry among several, with that of the entry: "decode.x".
  std::string qualifiedName(size_t tensor) const;
  /// All the device memory of a run that calls each entry, by what it holds.
  llvm::MapVector<llvm::StringRef, Expr> memoryParts() const;
  /// The pinned memory of the host that such a run takes.
  Expr hostBytes() const;
  /// Of the block that holds each plan.cached.
  int64_t cacheBytes() const;

  /// The index in `tensors` of an argument of an entry point.
  size_t indexOf(mlir::Value argument) const { return indices.at(argument); }

  mlir::ModuleOp program;
  std::vector<Tensor> tensors;
  /// As prim::entryPointsOf gives them.
  std::vector<Entry> entries;
  std::vector<Symbol> symbols;
  /// The number of elements of each tensor that the ranks divide, each number once.
  std::set<int64_t> shards;

private:
  void addGroup(mlir::func::FuncOp primary);
  void addEntry(Entry entry);
  size_t addTensor(const prim::Port &port, prim::TensorType type, const Entry &entry);
  std::vector<size_t> findSymbols(size_t primary);

  /// The owner, the role, the role of a gradient's primal, and the name.
  using Key = std::tuple<std::optional<size_t>, prim::Role, prim::Role, std::string>;
  std::map<Key, size_t> byName;
  llvm::DenseMap<mlir::Value, size_t> indices;
};

/// Gives two plans of one model, for different targets, the same arguments. A backward takes only
/// the inputs that it reads, so it may gain some. Throws tcc::Error if anything else differs.
void alignInterfaces(mlir::ModuleOp first, mlir::ModuleOp second);

} // namespace tcc::plan
