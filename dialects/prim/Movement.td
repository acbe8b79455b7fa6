def Prim_BroadcastOp : Prim_Op<"broadcast", [View, Differentiable]> {
  let summary = "Repeats the dimensions of size 1; the rank stays";
  let arguments = (ins Prim_Tensor:$input);
}

def Prim_ReshapeOp : Prim_Op<"reshape", [View, Differentiable]> {
  let summary = "The same elements in row-major order, with other sizes";
  let arguments = (ins Prim_Tensor:$input);
}

def Prim_TransposeOp : Prim_Op<"transpose", [View, Differentiable]> {
  let summary = "Dimension i of the result is dimension order[i] of the operand";
  let arguments = (ins Prim_Tensor:$input, DenseI64ArrayAttr:$order);
}

def Prim_SliceOp : Prim_Op<"slice", [View, Differentiable]> {
  let summary = "Every step-th element along an axis, from start; the result's type gives the count";
  let arguments = (ins Prim_Tensor:$input, Prim_IntAttr:$axis, Prim_ExprAttr:$start, Prim_IntAttr:$step);
}

def Prim_ReverseOp : Prim_Op<"reverse", [View, Differentiable]> {
  let summary = "One axis in the opposite order";
  let arguments = (ins Prim_Tensor:$input, Prim_IntAttr:$axis);
}

def Prim_PadOp : Prim_Op<"pad", [Differentiable]> {
  let summary = "The transpose of slice: zeros, with the operand where that slice would read";
  let arguments = (ins Prim_Tensor:$input, Prim_IntAttr:$axis, Prim_ExprAttr:$start, Prim_IntAttr:$step);
}

def Prim_ConcatOp : Prim_Op<"concat", [Differentiable]> {
  let summary = "The operands one after another along an axis";
  let arguments = (ins Variadic<Prim_Tensor>:$inputs, Prim_IntAttr:$axis);
}
