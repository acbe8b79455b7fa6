def Prim_LoopOp : Prim_Op<"loop", [IsCall, Differentiable,
                                   DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Repeats a function while a condition holds";
  let description = [{
    The function takes the inputs. It returns the next condition, and new values for the last
    `num_carried` inputs. The result is only a handle for prim.carried.
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, Prim_Tensor:$condition,
                       Variadic<Prim_Tensor>:$inputs, Prim_IntAttr:$num_carried);
  let assemblyFormat =
      "$callee `(` $inputs `)` `while` $condition attr-dict `:` functional-type(operands, results)";
  let extraClassDeclaration = [{
    TensorType typeRule();
    ::mlir::OperandRange getCarried() { return getInputs().take_back(getNumCarried()); }
  }];
}

def Prim_CarriedOp : Prim_Op<"carried", [IsCall, Differentiable]> {
  let summary = "One carried value of a prim.loop, after its last trip; a gradient is refused";
  let arguments = (ins Prim_Tensor:$loop, Prim_IntAttr:$index);
}

def Prim_DefineSizeOp : Prim_Op<"define_size"> {
  let summary = "Says that a symbol in later types and attributes has the value of an i64 scalar";
  let description = [{
    The value is in the symbol's range, and at most `bound`. The function returns the result as a
    hidden one, until --tcc-pad-sizes removes the symbol.
  }];
  let arguments = (ins Prim_Tensor:$input, Prim_ExprAttr:$symbol, OptionalAttr<Prim_ExprAttr>:$bound);
}
