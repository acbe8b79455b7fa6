def Prim_Reduction : Prim_Enum<"Reduction", [
  I32EnumAttrCase<"Sum", 0, "sum">, I32EnumAttrCase<"Prod", 1, "prod">,
  I32EnumAttrCase<"Max", 2, "max">, I32EnumAttrCase<"Min", 3, "min">,
  I32EnumAttrCase<"ExpSum", 4, "exp_sum">,
  I32EnumAttrCase<"SquaredDeviation", 5, "squared_deviation">]>;

def Prim_ReduceOp : Prim_Op<"reduce", [Differentiable]> {
  let summary = "Combines along sorted axes, which stay with size 1";
  let description = [{
    Max and min propagate NaN, and share the gradient among ties.

    `order`, once set, fixes the order of the arithmetic, so that neither fusion nor recomputation
    changes a bit. The target sets it, and nothing else reads it; a GPU's is a `#kernel.order`. The rest
    comes only with an order. With `row_tile`, each so many rows of a matrix give a row of the result.
    Two kinds take one pass where their formulas have two: `exp_sum` is the sum of exp(x - max(x))
    along rows, and `squared_deviation` the sum of (x - mean(x))^2.
  }];
  let arguments = (ins Prim_Tensor:$input, Prim_Reduction:$kind, DenseI64ArrayAttr:$axes,
                       OptionalAttr<AnyAttr>:$order, OptionalAttr<Prim_IntAttr>:$row_tile);
  let assemblyFormat = "$kind operands $axes attr-dict `:` functional-type(operands, results)";
}

def Prim_CumulativeOp : Prim_Op<"cumulative", [Differentiable]> {
  let summary = "Running sum, product, maximum or minimum along an axis, each element included";
  let description = [{
    With `factors`, a sum is the linear recurrence y[i] = factors[i] * y[i - 1] + input[i], from
    y[0] = input[0]. A maximum or a minimum has no gradient.
  }];
  let arguments = (ins Prim_Tensor:$input, Optional<Prim_Tensor>:$factors, Prim_Reduction:$kind,
                       Prim_IntAttr:$axis);
  let assemblyFormat = "$kind operands attr-dict `:` functional-type(operands, results)";
}
