def Prim_Reduction : Prim_Enum<"Reduction", [
  I32EnumAttrCase<"Sum", 0, "sum">, I32EnumAttrCase<"Prod", 1, "prod">,
  I32EnumAttrCase<"Max", 2, "max">, I32EnumAttrCase<"Min", 3, "min">,
  I32EnumAttrCase<"ExpSum", 4, "exp_sum">]>;

def Prim_ReduceOp : Prim_Op<"reduce", [Differentiable]> {
  let summary = "Combines along sorted axes, which stay with size 1";
  let description = [{
    Max and min propagate NaN, and share the gradient among ties. `lanes`, once set, fixes the order
    of the arithmetic: it is the number of neighbouring elements that one thread holds.

    The rest comes only with a fixed order; ReductionSpace.h says what it means for the threads.
    With `band`, each so many rows of a matrix give a row of the result. With `skewed`, a row's
    groups of lanes start at multiples of `lanes` in the whole tensor. `exp_sum` is the sum of
    exp(x - max(x)) along rows, in one pass.
  }];
  let arguments = (ins Prim_Tensor:$input, Prim_Reduction:$kind, DenseI64ArrayAttr:$axes,
                       OptionalAttr<Prim_IntAttr>:$lanes, OptionalAttr<Prim_IntAttr>:$band,
                       UnitAttr:$skewed);
  let assemblyFormat = "$kind operands $axes attr-dict `:` functional-type(operands, results)";
}

def Prim_CumsumOp : Prim_Op<"cumsum", [Differentiable]> {
  let summary = "Running sum along an axis, each element included";
  let arguments = (ins Prim_Tensor:$input, Prim_IntAttr:$axis);
}
