def Prim_Float8Recipe : Prim_Enum<"Float8Recipe", [
  I32EnumAttrCase<"Tensorwise", 0, "tensorwise">, I32EnumAttrCase<"Rowwise", 1, "rowwise">,
  I32EnumAttrCase<"Delayed", 2, "delayed">]>;

def Prim_ScaledMatmulOp : Prim_Op<"scaled_matmul", [IsCall, Differentiable]> {
  let summary = "[M, K] times the transpose of [N, K], in float8; a gradient is refused";
  let description = [{
    N and K are multiples of 16. The sum is f32. It is multiplied by the two f32 scalars in `scales`,
    if those are there, and rounded to f16, bf16 or f32. With `fast`, tensor cores may keep fewer
    bits of the running sum.
  }];
  let arguments = (ins Prim_Tensor:$lhs, Prim_Tensor:$rhs, Variadic<Prim_Tensor>:$scales, UnitAttr:$fast);
}

def Prim_TransposedCopyOp : Prim_Op<"transposed_copy", [Differentiable]> {
  let summary = "The transpose of a float8 matrix, written by the kernel that computes the matrix";
  let description = "Both sizes are multiples of 16. With `early`, forward makes it for backward.";
  let arguments = (ins Prim_Tensor:$input, UnitAttr:$early);
}

def Prim_Float8LinearOp : Prim_Op<"float8_linear", [Composite, Differentiable]> {
  let summary = "[M, K] times [K, N], with both factors scaled and rounded to float8";
  let description = [{
    So are the factors of its two gradients. The `delayed` recipe takes the histories of the input, of
    the weight and, to be differentiated, of the result's gradient. Its gradient rule updates the last.
    An empty history stands for the tensor at hand, or with `cold_start` for a scale of 1.
  }];
  let arguments = (ins Prim_Float8Recipe:$recipe, Prim_Tensor:$input, Prim_Tensor:$weight,
                       Variadic<Prim_Tensor>:$histories, UnitAttr:$cold_start);
  let assemblyFormat = "$recipe operands attr-dict `:` functional-type(operands, results)";
}
