#pragma once

#include "kernel/Kernel.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <unordered_map>

namespace tcc::emit {

using Values = llvm::SmallVector<mlir::Value, 8>;

/// Writes the index arithmetic and the control flow of one kernel's function, for any target.
/// Indices stay symbolic until `value` needs them, so that the ranges of variables simplify them.
class FunctionWriter {
public:
  FunctionWriter(const FunctionWriter &) = delete;
  FunctionWriter &operator=(const FunctionWriter &) = delete;
  virtual ~FunctionWriter() = default;

  mlir::ImplicitLocOpBuilder b;

  /// A name for `integer`, which the caller knows to be in [0, extent).
  Expr variable(mlir::Value integer, const Expr &extent);
  /// `e`, which is not negative, or `extent - 1` if that is less.
  Expr clamp(const Expr &e, const Expr &extent);
  mlir::Value value(const Expr &e);
  mlir::Value value(const Expr &e, mlir::Type type);
  /// Whether no guard is negative; null if that is proved.
  mlir::Value holds(ShapeRef guards);
  /// A null condition is true.
  mlir::Value both(mlir::Value x, mlir::Value y);
  mlir::Value choose(mlir::Value condition, mlir::Value ifTrue, mlir::Value ifFalse);

  void when(mlir::Value condition, llvm::function_ref<void()> body);
  /// What `body` gives, or zeros if the condition is false.
  Values orZeros(mlir::Value condition, mlir::TypeRange types, llvm::function_ref<Values()> body);
  /// What `body` gives, or `otherwise` if the condition is false.
  Values orElse(mlir::Value condition, const Values &otherwise, llvm::function_ref<Values()> body);
  /// Runs `body` on begin, begin + step, ... below `end`, which is at most `extent`.
  Values loop(mlir::Value begin, mlir::Value end, int64_t step, const Expr &extent,
              const Values &initial, llvm::function_ref<Values(const Expr &, Values)> body);
  Values loop(const Expr &begin, const Expr &end, int64_t step, const Values &initial,
              llvm::function_ref<Values(const Expr &, Values)> body);

  /// See kernel.lookup.
  mlir::Value lookUp(mlir::DenseI32ArrayAttr table, mlir::Value position);

protected:
  /// It starts at the end of `module`. The names of the function's globals start with `name`.
  FunctionWriter(mlir::Location location, mlir::Block *module, std::string name,
                 unsigned addressSpace)
      : b(location, mlir::OpBuilder::atBlockEnd(module)), module(module), name(std::move(name)),
        addressSpace(addressSpace) {}

  /// The integer type in which it computes an index.
  virtual mlir::Type typeFor(const Expr &e) = 0;
  /// Runs `body` at the start of `region`, and forgets afterwards what it computed.
  void within(mlir::Region &region, llvm::function_ref<void()> body);
  mlir::Value addressOf(mlir::Value pointer, mlir::Type element, const Expr &index);
  mlir::Value constant(int64_t number, mlir::Type type);

  llvm::StringMap<mlir::Value> symbols;

private:
  struct HashExpr {
    size_t operator()(const Expr &e) const { return hash_value(e); }
  };
  using Known = std::unordered_map<Expr, mlir::Value, HashExpr>;

  mlir::Value compute(const Expr &e);
  mlir::Value compute(const Atom &atom);

  mlir::Block *module;
  std::string name;
  unsigned addressSpace;
  llvm::SmallVector<Known, 4> scopes{1};
  llvm::DenseMap<mlir::Attribute, mlir::LLVM::GlobalOp> tables;
};

/// The bytes that an element takes in memory.
int64_t storedBytes(mlir::Type element);

/// Of a kernel's buffer.
inline mlir::Type elementOf(mlir::Value buffer) {
  return llvm::cast<kernel::BufferType>(buffer.getType()).getElementType();
}

} // namespace tcc::emit
