// A routine's file says what its op in the plan dialect costs, and how that op is reported and
// written to the object, in a subclass of CallOf.
#pragma once

#include "Lowering.h"
#include "tcc/Object/StepWriter.h"
#include "tcc/Plan/Report.h"

namespace tcc::calls {

/// It is the op, and so has its accessors. dialects/plan/Interfaces.td describes the methods.
template <typename Op> struct CallOf : Op {
  using PlanOp = Op;

  explicit CallOf(Op op) : Op(op) {}
  virtual ~CallOf() = default;

  virtual llvm::LogicalResult verifyCall() = 0;
  /// The `kind` of its steps in the report.
  virtual llvm::StringRef reportKind() = 0;
  virtual plan::RecordIndex writeRecord(StepWriter &writer) = 0;

  /// Of matmuls only, since the report compares them with the tensor cores' rate.
  virtual Expr flops() { return 0; }
  /// What it reads and writes.
  virtual Expr bytes() {
    mlir::Operation *op = this->getOperation();
    return plan::bytesOf(op->getOperands()) + plan::bytesOf(op->getResults());
  }
  virtual llvm::SmallVector<Expr, 2> scratchBytes() { return {}; }
  virtual std::optional<unsigned> overwrittenInput(unsigned /*output*/) { return std::nullopt; }
  virtual std::string tuningKey() { return {}; }
  virtual void count(plan::Totals &totals) { totals.addCalls(1, bytes(), flops()); }
  /// Writes the keys that follow `kind` and `bytes`.
  virtual void describe(plan::ReportStream & /*report*/) {}
};

template <typename Call>
class CallModel : public plan::LibraryCall::ExternalModel<CallModel<Call>, typename Call::PlanOp> {
  static Call of(mlir::Operation *op) { return Call(llvm::cast<typename Call::PlanOp>(op)); }

public:
  mlir::MutableOperandRange getOutputsMutable(mlir::Operation *op) const {
    return of(op).getOutputsMutable();
  }
  llvm::LogicalResult verifyCall(mlir::Operation *op) const { return of(op).verifyCall(); }
  std::optional<unsigned> overwrittenInput(mlir::Operation *op, unsigned output) const {
    return of(op).overwrittenInput(output);
  }
  llvm::SmallVector<Expr, 2> scratchBytes(mlir::Operation *op) const {
    return of(op).scratchBytes();
  }
  std::string tuningKey(mlir::Operation *op) const { return of(op).tuningKey(); }
  void count(mlir::Operation *op, plan::Totals &totals) const { of(op).count(totals); }
  void describe(mlir::Operation *op, plan::ReportStream &report) const {
    Call call = of(op);
    report.attribute("kind", call.reportKind());
    report.number("bytes", call.bytes());
    call.describe(report);
  }
  plan::RecordIndex writeRecord(mlir::Operation *op, StepWriter &writer) const {
    return of(op).writeRecord(writer);
  }
};

template <typename Lowering, typename Call> void attachRoutine(mlir::MLIRContext &context) {
  attachLowering<Lowering>(context);
  Call::PlanOp::template attachInterface<CallModel<Call>>(context);
}

/// The IR's numbers go into objects as they are, and stored objects fix the runtime's.
#define TCC_SAME_IN_ABI(NAME)                                                                      \
  static_assert(static_cast<int64_t>(prim::NAME) == static_cast<int64_t>(abi::NAME))

} // namespace tcc::calls
