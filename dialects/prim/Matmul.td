include "mlir/IR/OpAsmInterface.td"

// With OpAsmOpInterface left at its defaults, the result prints as a number like that of any op.
def Prim_MatmulOp : Prim_MultiResultOp<"matmul", [Pure, IsCall, Differentiable, OpAsmOpInterface]> {
  let summary = "[batch..., M, K] times [batch..., K, N], plus optional addends";
  let description = [{
    It accumulates in the compute type and rounds once, after a tanh `gelu` if it has one. The result
    and the addends have the operands' element type or their compute type. The addends are a bias [N],
    a sum with the result's sizes, or both in that order.

    A `padded` result has more than N columns, and the others hold anything, NaN included.

    `split` names a size: 1 for M, 2 for N, 3 for K. What it has beyond a multiple of 8 is multiplied
    first, by a call of its own. For K that part is rounded too.

    A second result is the bias-gradient epilogue: the sum over K of the left operand, [M], or with
    `sums_rhs` of the right, [N]. That takes two matrices, and nothing else from above.
  }];
  let arguments = (ins Prim_Tensor:$lhs, Prim_Tensor:$rhs, Variadic<Prim_Tensor>:$addends,
                       UnitAttr:$gelu, UnitAttr:$padded, OptionalAttr<Prim_IntAttr>:$split,
                       UnitAttr:$sums_rhs);
  let results = (outs Prim_Tensor:$result, Optional<Prim_Tensor>:$bias_gradient);
  let methods = [{
    /// It stands for its first result, as an op with one result does.
    operator ::mlir::Value() { return getResult(); }
    TensorType getType() { return getResult().getType(); }
    /// These two are null if it has none.
    ::mlir::Value getBias();
    ::mlir::Value getSum();
    /// Whether it does nothing but to multiply and to add a bias.
    bool isLinear() {
      return !getSum() && !getGelu() && !getPadded() && !getSplit() && !getBiasGradient();
    }
  }];
}
