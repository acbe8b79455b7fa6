def Prim_CustomOp : Prim_Op<"custom", [IsCall, Differentiable]> {
  let summary = "One result of a call to a C function that the user links";
  let description = [{
    `callee` is the operator, as in `my::op`. Its arguments are `names` and `values`, where a unit
    stands for the next operand, and the elements of a list share a name. `signature` has the types of
    the operands and of all the results, of which this op `yields` one.

    Ops with the same callee and `site` become one call. It is never repeated, or merged with another,
    because the function may draw random numbers.
  }];
  let arguments = (ins Variadic<Prim_Tensor>:$inputs, StrAttr:$callee, StrArrayAttr:$names,
                       ArrayAttr:$values, TypeAttrOf<FunctionType>:$signature, Prim_IntAttr:$site,
                       Prim_IntAttr:$yields, UnitAttr:$has_backward);
  let assemblyFormat = "$callee `(` $inputs `)` attr-dict `:` functional-type(operands, results)";
}
