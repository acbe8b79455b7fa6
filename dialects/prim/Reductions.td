def Prim_Reduction : Prim_Enum<"Reduction", [
  I32EnumAttrCase<"Sum", 0, "sum">, I32EnumAttrCase<"Prod", 1, "prod">,
  I32EnumAttrCase<"Max", 2, "max">, I32EnumAttrCase<"Min", 3, "min">,
  I32EnumAttrCase<"ExpSum", 4, "exp_sum">]>;

def Prim_ReduceOp : Prim_Op<"reduce", [Differentiable]> {
  let summary = "Combines along sorted axes, which stay with size 1";
  let description = [{
    Max and min propagate NaN, and share the gradient among ties.

    `order`, once set, fixes the order of the arithmetic, so that neither fusion nor recomputation
    changes a bit. The target sets it, and nothing else reads it; a GPU's is a `#kernel.order`. The rest
    comes only with an order. With `row_tile`, each so many rows of a matrix give a row of the result.
    `exp_sum` is the sum of exp(x - max(x)) along rows, in one pass.
  }];
  let arguments = (ins Prim_Tensor:$input, Prim_Reduction:$kind, DenseI64ArrayAttr:$axes,
                       OptionalAttr<AnyAttr>:$order, OptionalAttr<Prim_IntAttr>:$row_tile);
  let assemblyFormat = "$kind operands $axes attr-dict `:` functional-type(operands, results)";
}

def Prim_CumsumOp : Prim_Op<"cumsum", [Differentiable]> {
  let summary = "Running sum along an axis, each element included";
  let arguments = (ins Prim_Tensor:$input, Prim_IntAttr:$axis);
}
