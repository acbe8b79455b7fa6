// A routine's file says how its primitive is lowered in a subclass of LoweringOf.
#pragma once

#include "tcc/Analysis/CallLowering.h"
#include "tcc/Fusion/CallBuilder.h"

namespace tcc::calls {

/// It is the primitive, and so has its accessors. CallLowering.td describes the methods.
template <typename Op> struct LoweringOf : Op {
  using Primitive = Op;

  explicit LoweringOf(Op op) : Op(op) {}
  virtual ~LoweringOf() = default;

  virtual OperandLayout operandLayout(unsigned /*operand*/) { return OperandLayout::Dense; }
  virtual const char *whyUnfused() = 0;
  virtual void lower(fusion::CallBuilder &b) = 0;
};

template <typename Lowering>
class LoweringModel
    : public CallLowering::ExternalModel<LoweringModel<Lowering>, typename Lowering::Primitive> {
  static Lowering of(mlir::Operation *op) {
    return Lowering(llvm::cast<typename Lowering::Primitive>(op));
  }

public:
  OperandLayout operandLayout(mlir::Operation *op, unsigned operand) const {
    return of(op).operandLayout(operand);
  }
  const char *whyUnfused(mlir::Operation *op) const { return of(op).whyUnfused(); }
  void lower(mlir::Operation *op, fusion::CallBuilder &b) const { of(op).lower(b); }
};

template <typename Lowering> void attachLowering(mlir::MLIRContext &context) {
  Lowering::Primitive::template attachInterface<LoweringModel<Lowering>>(context);
}

/// Attention is lowered to launches of tcc's own kernels, so it has no op in the plan dialect.
void attachAttention(mlir::MLIRContext &context);

} // namespace tcc::calls
