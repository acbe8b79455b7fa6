// Each region is one block of primitives, and sees only its own arguments.
class Prim_RegionOp<string mnemonic, list<Trait> traits>
    : Prim_MultiResultOp<mnemonic,
                         !listconcat([RecursiveMemoryEffects, IsolatedFromAbove, Differentiable], traits)> {
  let results = (outs Variadic<Prim_Tensor>:$outputs);
}

def Prim_YieldOp : Op<Prim_Dialect, "yield",
                      [Pure, ReturnLike, Terminator, ParentOneOf<["CustomVjpOp", "IfOp", "WhileOp"]>]> {
  let summary = "Ends a region, and gives its values to the op around it";
  let arguments = (ins Variadic<Prim_Tensor>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}
