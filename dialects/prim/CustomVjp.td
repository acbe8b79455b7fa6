def Prim_CustomVjpOp : Prim_RegionOp<"custom_vjp", [AttrSizedOperandSegments]> {
  let summary = "A function with a derivative of its own";
  let description = [{
    `forward` takes the operands and yields the results. `backward` takes the operands, the results
    and the results' gradients, and yields the gradient of each of the `inputs`. All of those are
    floats. No gradient goes to a `captured` value.

    Differentiation copies `backward` into the function, where it reads the real operands and
    results, and is differentiated like any other code. Decomposition leaves only `forward`.
  }];
  let arguments = (ins Variadic<Prim_Tensor>:$inputs, Variadic<Prim_Tensor>:$captured);
  let regions = (region SizedRegion<1>:$forward, SizedRegion<1>:$backward);
  let assemblyFormat = [{
    `(` $inputs `)` (`with` `(` $captured^ `)`)? attr-dict `:` functional-type(operands, results)
    $forward `backward` $backward
  }];
}

def Prim_NoDerivativeOp : Prim_Op<"no_derivative", [Composite, Differentiable]> {
  let summary = "The first operand; a gradient that reaches it is an error with this message";
  let description = "The `sources` are what the value depends on in ways that its ops do not show.";
  let arguments = (ins StrAttr:$message, Prim_Tensor:$input, Variadic<Prim_Tensor>:$sources);
  let assemblyFormat = "$message operands attr-dict `:` functional-type(operands, results)";
}
