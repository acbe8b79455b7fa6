def Prim_MatmulOp : Prim_Op<"matmul", [IsCall, Differentiable]> {
  let summary = "[batch..., M, K] times [batch..., K, N], plus optional addends";
  let description = [{
    It accumulates in the compute type and rounds once, after a tanh `gelu` if it has one. The result
    and the addends have the operands' element type or their compute type. The addends are a bias [N],
    a sum with the result's sizes, or both in that order.

    A `padded` result has more than N columns, and the others hold anything, NaN included.

    `split` names a size: 1 for M, 2 for N, 3 for K. What it has beyond a multiple of 8 is multiplied
    first, by a call of its own. For K that part is rounded too.
  }];
  let arguments = (ins Prim_Tensor:$lhs, Prim_Tensor:$rhs, Variadic<Prim_Tensor>:$addends,
                       UnitAttr:$gelu, UnitAttr:$padded, OptionalAttr<Prim_IntAttr>:$split);
  let extraClassDeclaration = [{
    TensorType typeRule();
    /// These two are null if it has none.
    ::mlir::Value getBias();
    ::mlir::Value getSum();
    /// Whether nothing is done to the product but to add a bias.
    bool isLinear() { return !getSum() && !getGelu() && !getPadded() && !getSplit(); }
  }];
}

def Prim_FactorSumOp : Prim_Op<"factor_sum", [IsCall]> {
  let summary = "The sum over K of a product's left factor, [M], or of its right, [N]";
  let description = [{
    The operand is the result of a prim.matmul in the same function, whose call computes this too.
    That product has no batch and no addend.
  }];
  let arguments = (ins Prim_Tensor:$product, UnitAttr:$right);
}
