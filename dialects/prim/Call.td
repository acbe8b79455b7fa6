def Prim_CallOp : Prim_MultiResultOp<"call", [Pure, IsCall,
                                              DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "The results of a private function";
  let description = [{
    The function is fused once, and a copy of its steps takes the place of each call. If its ports
    say that a result updates an argument, that result can be written over the call's operand.
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, Variadic<Prim_Tensor>:$inputs);
  let results = (outs Variadic<Prim_Tensor>:$outputs);
  let assemblyFormat = "$callee `(` $inputs `)` attr-dict `:` functional-type(operands, results)";
}
