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

    With `gelu`, a second result is GELU's input. Otherwise it is the bias-gradient epilogue: the sum
    over K of the left operand, [M], or with `sums_rhs` of the right, [N]. That takes two matrices, and
    nothing else from above.

    With `gelu_slope` the sum is not added. The product is multiplied by a tanh prim.gelu_slope of it.
  }];
  let arguments = (ins Prim_Tensor:$lhs, Prim_Tensor:$rhs, Variadic<Prim_Tensor>:$addends,
                       UnitAttr:$gelu, UnitAttr:$padded, OptionalAttr<Prim_IntAttr>:$split,
                       UnitAttr:$sums_rhs, UnitAttr:$gelu_slope);
  let results = (outs Prim_Tensor:$result, Optional<Prim_Tensor>:$second);
  let methods = [{
    /// It stands for its first result, as an op with one result does.
    operator ::mlir::Value() { return getResult(); }
    TensorType getType() { return getResult().getType(); }
    /// These two are null if it has none.
    ::mlir::Value getBias();
    ::mlir::Value getSum();
    ::mlir::TypedValue<TensorType> getBiasGradient() { return getGelu() ? nullptr : getSecond(); }
    /// Whether it does nothing but to multiply and to add a bias.
    bool isLinear() {
      return !getSum() && !getGelu() && !getPadded() && !getSplit() && !getBiasGradient();
    }
  }];
}

def Prim_MatvecOp : Prim_MultiResultOp<"matvec", [Pure, IsCall, AttrSizedOperandSegments]> {
  let summary = "A few rows, [M, K], times the transpose of each weight, [N, K]";
  let description = [{
    Each weight gives one result, [M, N], which is summed in f32 and rounded once. `biased` numbers the
    weights to whose results the `biases` are added. All sizes are constant, and 32 divides K.

    The rows are f16, bf16 or f32. The weights all have one of those types, or i8. With `bits`, each is
    instead the input of a prim.dequantize, whose elements are not rounded.
  }];
  let arguments = (ins Prim_Tensor:$lhs, Variadic<Prim_Tensor>:$weights, Variadic<Prim_Tensor>:$biases,
                       DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{}">:$biased,
                       DefaultValuedOptionalAttr<Prim_IntAttr, "0">:$bits);
  let results = (outs Variadic<Prim_Tensor>:$products);
}

def Prim_DequantizeOp : Prim_Op<"dequantize", [Composite]> {
  let summary = "The matrix that the bytes of a quantized weight stand for";
  let description = "The input is a vector of u8, laid out as include/tcc/Support/Quantization.h says.";
  let arguments = (ins Prim_Tensor:$input, Prim_IntAttr:$bits);
}

def Prim_GroupedMatmulOp : Prim_Op<"grouped_matmul", [IsCall, Differentiable]> {
  let summary = "One matmul for each segment of rows, or of terms, as in a mixture of experts";
  let description = [{
    Segment g is [ends[g - 1], ends[g]), from 0. The G ends are i64, sorted, and within the size that
    they divide.

    | lhs    | rhs       | result    | The segments divide                               |
    |--------|-----------|-----------|---------------------------------------------------|
    | [M, K] | [G, K, N] | [M, N]    | M. The rows after the last segment are zeros.     |
    | [M, K] | [K, N]    | [G, M, N] | K. The terms after the last segment are left out. |

    The factors are f16, bf16 or f32, and the result has their type or f32.

    With `starts`, which has each segment's first row in i32, the target's library runs the op where it
    can. The rows after the last segment then hold anything.
  }];
  let arguments = (ins Prim_Tensor:$lhs, Prim_Tensor:$rhs, Prim_Tensor:$ends, Optional<Prim_Tensor>:$starts);
  let methods = "bool dividesRows() { return getRhs().getType().getRank() == 3; }";
}
