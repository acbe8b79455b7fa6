// Writes the steps of entries, and the table of records that each kind of step has.
#pragma once

#include "tcc/Object/Tables.h"
#include "tcc/Plan/Signature.h"

namespace tcc {

class KernelRecords;

class StepWriter {
public:
  StepWriter(Tables &tables, const plan::Signature &signature, const KernelRecords &kernels,
             bool allowTf32);

  /// Where a value lies. A null value is in Space::Null.
  Record<abi::Buffer> buffer(mlir::Value value);

  /// Appends a record to one of the program's tables, and returns its index.
  template <typename T> int64_t add(abi::Table<T> abi::Program::*table, const Record<T> &record) {
    Rows &rows = rowsByField[wordOf(table)];
    rows.stride = sizeof(T);
    rows.words.append(record.words());
    return rows.count++;
  }
  /// Appends to Program::launches.
  int64_t addLaunch(llvm::StringRef kernel, mlir::ValueRange buffers);

  Record<abi::Table<abi::Step>> stepsOf(mlir::func::FuncOp entry);
  /// Gives the program every table that has gained a record.
  void setTablesOf(Record<abi::Program> &program);

  Tables &tables;
  const bool allowTf32;

private:
  struct Rows {
    Words words;
    size_t stride = 0;
    int64_t count = 0;
  };

  plan::RecordIndex addRecordOf(plan::Step op);
  Record<abi::Step> step(plan::Step op);
  Record<abi::Table<abi::Result>> resultsOf(plan::Step op);

  const plan::Signature &signature;
  const KernelRecords &kernels;
  std::map<size_t, Rows> rowsByField;
  /// Where each plan.loop and plan.repeat of the entry at hand jumps to.
  llvm::DenseMap<mlir::Operation *, int64_t> jumpTargets;
  /// The buffers that its steps so far have read or written.
  llvm::DenseSet<mlir::Value> touched;
  /// How many steps it has so far, and the positions of those in each lane.
  int64_t position = 0;
  std::map<plan::Lane, llvm::SmallVector<int64_t>> inLane;
  /// What tuning chose, by the number of the step among those of all entries.
  llvm::DenseMap<int64_t, int64_t> choices;
  int64_t stepsOfEarlierEntries = 0;
};

} // namespace tcc
