// A routine's file says how its primitive is lowered in a subclass of LoweringOf.
#pragma once

#include "tcc/Analysis/CallLowering.h"
#include "tcc/Fusion/CallBuilder.h"
#include "tcc/Target/Target.h"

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
    const OwnLowering *own = Target::of(op).loweringOf(op);
    return own ? own->operandLayout(op, operand) : of(op).operandLayout(operand);
  }
  const char *whyUnfused(mlir::Operation *op) const {
    const OwnLowering *own = Target::of(op).loweringOf(op);
    return own ? own->whyUnfused() : of(op).whyUnfused();
  }
  void lower(mlir::Operation *op, fusion::CallBuilder &b) const {
    const OwnLowering *own = Target::of(op).loweringOf(op);
    own ? own->lower(op, b) : of(op).lower(b);
  }
};

template <typename Lowering> void attachLowering(mlir::MLIRContext &context) {
  Lowering::Primitive::template attachInterface<LoweringModel<Lowering>>(context);
}

// These are lowered to launches of tcc's builtin kernels, so they have no op in the plan dialect.
void attachAttention(mlir::MLIRContext &context);
void attachGroupedMatmul(mlir::MLIRContext &context);
void attachMatvec(mlir::MLIRContext &context);
void attachSort(mlir::MLIRContext &context);

/// Returns false, and writes nothing, unless `op` suits a kernel.decode_attention.
bool lowerForOneQuery(prim::AttentionOp op, fusion::CallBuilder &b);

using WriteBuiltin = llvm::function_ref<void(mlir::ImplicitLocOpBuilder &, mlir::ValueRange)>;

/// Adds a kernel that holds what `write` builds from its buffers, the inputs first.
mlir::FlatSymbolRefAttr addBuiltin(fusion::CallBuilder &b, mlir::ValueRange inputs,
                                   mlir::TypeRange results, const Expr &bytes, WriteBuiltin write);

/// Also launches it. `note` says why the results go through memory.
mlir::ValueRange launchBuiltin(fusion::CallBuilder &b, mlir::Location location,
                               mlir::ValueRange inputs, mlir::TypeRange results, const Expr &bytes,
                               llvm::StringRef note, WriteBuiltin write);

} // namespace tcc::calls
