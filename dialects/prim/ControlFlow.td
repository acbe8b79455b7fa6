def Prim_LoopOp : Prim_MultiResultOp<"loop", [Pure, IsCall, Differentiable,
                                              DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Repeats a function while a condition holds; a gradient is refused";
  let description = [{
    The last inputs are carried, one for each result. The function takes the inputs. It returns the
    next condition, and new carried values. The results are those after the last iteration.
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, Prim_Tensor:$condition,
                       Variadic<Prim_Tensor>:$inputs);
  let results = (outs Variadic<Prim_Tensor>:$outputs);
  let assemblyFormat =
      "$callee `(` $inputs `)` `while` $condition attr-dict `:` functional-type(operands, results)";
  let methods = [{
    ::mlir::OperandRange getCarried() { return getInputs().take_back(getNumResults()); }
  }];
}

def Prim_DefineSizeOp : Prim_Op<"define_size"> {
  let summary = "Says that a symbol in later types and attributes has the value of an i64 scalar";
  let description = [{
    The value is in the symbol's range, and at most `bound`. The function returns the result as a
    hidden one, until --tcc-pad-sizes removes the symbol.
  }];
  let arguments = (ins Prim_Tensor:$input, Prim_ExprAttr:$symbol, OptionalAttr<Prim_ExprAttr>:$bound);
}
