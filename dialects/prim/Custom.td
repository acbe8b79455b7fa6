def Prim_CustomOp : Prim_MultiResultOp<"custom", [IsCall, Differentiable]> {
  let summary = "A call to a C function that the user links";
  let description = [{
    `callee` is the operator, as in `my::op`. Its arguments are `names` and `values`, where a unit
    stands for the next operand, and the elements of a list share a name.

    The function may draw random numbers, so a call is never repeated or merged with another. Its
    results count as allocations for that reason. A call whose results are all unused is removed.
  }];
  let arguments = (ins Variadic<Prim_Tensor>:$inputs, StrAttr:$callee, StrArrayAttr:$names,
                       ArrayAttr:$values, UnitAttr:$has_backward);
  let results = (outs Res<Variadic<Prim_Tensor>, "what the function writes", [MemAlloc]>:$outputs);
  let assemblyFormat = "$callee `(` $inputs `)` attr-dict `:` functional-type(operands, results)";
}
