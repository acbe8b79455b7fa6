def Prim_EntryKind : I32Enum<"EntryKind", "what an entry point does", [
    I32EnumCase<"Forward", 0, "forward">, I32EnumCase<"Backward", 1, "backward">,
    I32EnumCase<"Step", 2, "step">, I32EnumCase<"Accumulate", 3, "accumulate">]> {
  let cppNamespace = "::tcc::prim";
}

def Prim_EntryAttr : AttrDef<Prim_Dialect, "Entry"> {
  let mnemonic = "entry";
  let summary = "what a public function is to its caller";
  let description = [{
    Each public function is an entry point, and one without `prim.entry` is a `forward`.

    ```mlir
    func.func @encode_backward(...) attributes {prim.entry = #prim.entry<backward, backward_of = @encode>}
    ```

    | kind         | It                                                                      |
    |--------------|-------------------------------------------------------------------------|
    | `forward`    | runs a model                                                            |
    | `backward`   | computes the gradients of the forward entry that `backward_of` names    |
    | `step`       | computes a loss and its gradients, and updates the parameters           |
    | `accumulate` | keeps the gradients of a micro-batch for the step                       |

    A forward has at most one backward. A program has at most one step, and then no backward.
  }];
  let parameters = (ins EnumParameter<Prim_EntryKind>:$kind,
                        OptionalParameter<"::mlir::FlatSymbolRefAttr">:$backwardOf);
  let assemblyFormat = "`<` $kind (`,` `backward_of` `=` $backwardOf^)? `>`";
  let genVerifyDecl = 1;
}
