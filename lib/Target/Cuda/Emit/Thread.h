#pragma once

#include "Cuda/Threads.h"
#include "NarrowIndices.h"
#include "kernel/Kernel.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "prim/Target.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/IRMapping.h"

#include <unordered_map>

namespace tcc::emit {

using Values = llvm::SmallVector<mlir::Value, 8>;

/// Writes the code of one GPU thread. Indices stay symbolic until `value` needs them, so that the
/// ranges of thread and block numbers simplify them and choose between 32 and 64 bits.
class Thread {
public:
  /// Adds the `gpu.func` for `kernel`, and starts at its entry.
  Thread(kernel::FuncOp kernel, mlir::gpu::GPUModuleOp module);

  mlir::ImplicitLocOpBuilder b;
  const prim::TargetAttr target;

  int64_t threadsPerBlock() const { return numThreads; }
  const Expr &threadId() const { return thread; }
  const Expr &blockId() const { return block; }

  /// A name for `integer`, which the caller knows to be in [0, extent).
  Expr variable(mlir::Value integer, const Expr &extent);
  /// `e`, which is not negative, or `extent - 1` if that is less.
  Expr clamp(const Expr &e, const Expr &extent);
  /// What a narrow variant has assumed of the sizes so far, as guards.
  Shape assumptions() const { return narrow ? narrow->conditions() : Shape(); }
  /// An i32 if the range allows, or a narrow variant assumes so; else an i64.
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
  void barrier();

  /// The pointer for a buffer argument of the kernel.
  mlir::Value pointerTo(mlir::Value buffer) const { return pointers.lookup(buffer); }
  void setPointerTo(mlir::Value buffer, mlir::Value pointer) { pointers.map(buffer, pointer); }
  /// A new array in shared memory.
  mlir::Value sharedArray(mlir::Type element, int64_t count);
  /// See kernel.lookup.
  mlir::Value lookUp(mlir::DenseI32ArrayAttr table, mlir::Value position);
  /// The shared memory whose size the launch gives, aligned to 128 bytes. Call it once.
  mlir::Value dynamicSharedMemory();
  /// `count` neighbours in one access, which must be aligned to its own size.
  Values load(mlir::Value pointer, mlir::Type element, const Expr &index, int64_t count = 1,
              int64_t knownAlignment = 1);
  void store(llvm::ArrayRef<mlir::Value> elements, mlir::Value pointer, const Expr &index);

  /// Atomically adds 1 to an integer in shared memory.
  void increment(mlir::Value pointer, mlir::Type element, const Expr &index);

  /// Records this launch in the error flag, unless an earlier one is there.
  void reportBadIndex();
  /// Whether this block is the last to get here. If so, it sees all that the others wrote.
  mlir::Value isLastBlock();

private:
  struct HashExpr {
    size_t operator()(const Expr &e) const { return hash_value(e); }
  };
  using Known = std::unordered_map<Expr, mlir::Value, HashExpr>;

  /// Runs `body` at the start of `region`, and forgets afterwards what it computed.
  void within(mlir::Region &region, llvm::function_ref<void()> body);
  mlir::Value compute(const Expr &e);
  mlir::Value compute(const Atom &atom);
  mlir::Value addressOf(mlir::Value pointer, mlir::Type element, const Expr &index);
  mlir::Type typeFor(const Expr &e);
  mlir::Value constant(int64_t number, mlir::Type type);

  mlir::gpu::GPUFuncOp function;
  int64_t numThreads;
  Expr numBlocks, thread, block;
  mlir::IRMapping pointers;
  mlir::Value control, launchId;
  llvm::StringMap<mlir::Value> symbols;
  llvm::SmallVector<Known, 4> scopes{1};
  int numSharedArrays = 0;
  llvm::DenseMap<mlir::Attribute, mlir::LLVM::GlobalOp> tables;
  std::optional<NarrowIndices> narrow;
};

/// The bytes that an element takes in memory.
int64_t storedBytes(mlir::Type element);

} // namespace tcc::emit
