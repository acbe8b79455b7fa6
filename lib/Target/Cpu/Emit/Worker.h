#pragma once

#include "Cpu/Isa.h"
#include "Emit/FunctionWriter.h"
#include "Emit/Lanes.h"
#include "tcc/Target/DeviceCode.h"

#include "mlir/IR/IRMapping.h"

namespace tcc::cpu {

using emit::Lanes;
using emit::Values;

/// Elements in memory. In registers, a float narrower than f32 is an integer with its bits.
struct Array {
  mlir::Value pointer;
  mlir::Type element;
};

/// Writes the function of one kernel, an abi::CpuKernel.
///
/// An index may mention `lane(n)`, and then stands for n indices. An access is one vector where
/// those prove to be neighbours, and a scalar where they are all the same.
class Worker : public emit::FunctionWriter {
public:
  Worker(kernel::FuncOp kernel, mlir::ModuleOp module, const Isa &isa);

  const Isa &isa;
  /// Complete once the kernel has been written.
  KernelTasks tasks;

  /// How many of these fill a register.
  int64_t lanesFor(mlir::Type element) const {
    return isa.vectorBytes / emit::storedBytes(element);
  }
  static Expr lane(int64_t lanes) { return Expr::index(laneName, lanes); }
  /// A variable for `e`, which the caller knows to be in [0, extent), if it is no simple one
  /// already.
  Expr name(const Expr &e, const Expr &extent);
  /// As `variable`, for a scalar or a vector.
  Expr nameLanes(mlir::Value integers, const Expr &extent);
  bool varies(const Expr &e) const;
  /// In i64.
  Lanes indices(const Expr &e, int64_t lanes);
  /// Whether no guard is negative, in each lane or for all of them.
  Lanes areInside(ShapeRef guards, int64_t lanes);
  Lanes zeros(mlir::Type element, int64_t lanes);

  // A kernel calls one of these two, once. `cycles` is a guess of the time that a task takes.

  void forEachTask(const Expr &count, const Expr &cycles,
                   llvm::function_ref<void(const Expr &)> body);
  /// The tasks form `lines` lines of `length`. Neighbours in a line that fall to this thread come
  /// to `body` together, up to `most` of them.
  using RunBody = llvm::function_ref<void(const Expr &line, const Expr &first, const Expr &count)>;
  void forEachRun(const Expr &lines, const Expr &length, int64_t most, const Expr &cycles,
                  RunBody body);

  using LoopBody = llvm::function_ref<Values(const Expr &, Values)>;
  Values forEach(const Expr &begin, const Expr &end, const Values &initial, LoopBody body);
  void forEach(const Expr &count, llvm::function_ref<void(const Expr &)> body);
  /// Goes from `begin` to before `end` along a dimension of `size`, in vectors. Both are multiples
  /// of `lanes`, unless `end` is the size. What is left over takes a narrower vector, or scalars.
  using VectorBody = llvm::function_ref<Values(const Expr &positions, int64_t lanes, Values)>;
  Values forEachVector(const Expr &begin, const Expr &end, const Expr &size, int64_t lanes,
                       const Values &initial, VectorBody body);
  void forEachVector(const Expr &begin, const Expr &end, const Expr &size, int64_t lanes,
                     llvm::function_ref<void(const Expr &positions, int64_t lanes)> body);

  Array arrayOf(mlir::Value buffer) const {
    return {pointers.lookup(buffer), emit::elementOf(buffer)};
  }
  /// A new part of the thread's scratch memory.
  Array scratch(mlir::Type element, int64_t count);
  /// The elements from `index` on. Where `condition` is false they are `mostZeroBytes` of zeros.
  Array offset(Array array, const Expr &index, mlir::Value condition = {});
  static constexpr int64_t mostZeroBytes = 8192;

  /// Zero, and no access, in the lanes where a guard is negative.
  Lanes load(Array array, const Expr &index, int64_t lanes = 1, ShapeRef guards = {});
  void store(mlir::Value value, Array array, const Expr &index, int64_t lanes = 1,
             ShapeRef guards = {});
  /// Asks for a cache line. The index may be out of range.
  void prefetch(Array array, const Expr &index);

  /// Records this launch in the error flag, unless an earlier one is there.
  void reportBadIndex();
  /// Whether this is the last of the `count` tasks that share an arrival counter to get here. If
  /// so, it sees all that the others wrote.
  mlir::Value isLastOf(int64_t count, const Expr &counter);
  /// Calls a pure function of the C library, or of the runtime, for each lane.
  Lanes call(llvm::StringRef function, llvm::ArrayRef<Lanes> arguments);

private:
  static constexpr llvm::StringLiteral laneName = "%lane";

  /// The guards of an access: those that hold for all lanes or for none, and the others.
  struct Guards {
    Shape shared, own;
  };

  mlir::Type typeFor(const Expr &) override { return b.getI64Type(); }
  Expr atLane(const Expr &e, int64_t lane) const;
  /// From each lane to the next, if that is always the same.
  std::optional<Expr> strideOf(const Expr &e, int64_t lanes) const;
  Guards sort(ShapeRef guards, int64_t lanes) const;
  bool hasMasks(mlir::Type element) const {
    return isa.isModern && emit::storedBytes(element) >= 4;
  }
  Lanes loadRun(Array array, const Expr &first, int64_t lanes, ShapeRef guards);

  mlir::ModuleOp module;
  mlir::IRMapping pointers;
  mlir::Value begin, end, scratchMemory, control, launchId;
  /// The variables that `nameLanes` has made of vectors, with a scalar one for each lane.
  llvm::StringMap<Shape> ofEachLane;
};

/// The type that holds an element in registers.
mlir::Type inRegisters(mlir::Type element);

std::string symbolOf(kernel::FuncOp kernel, const Isa &isa);

} // namespace tcc::cpu
