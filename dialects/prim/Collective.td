// These two have the numbers that objects store.
def Prim_CollectiveKind : Prim_Enum<"CollectiveKind", [
  I32EnumAttrCase<"AllReduce", 0, "all_reduce">, I32EnumAttrCase<"AllGather", 1, "all_gather">,
  I32EnumAttrCase<"ReduceScatter", 2, "reduce_scatter">, I32EnumAttrCase<"Broadcast", 3, "broadcast">,
  I32EnumAttrCase<"AllToAll", 4, "all_to_all">, I32EnumAttrCase<"ReduceShards", 5, "reduce_shares">,
  I32EnumAttrCase<"GatherShards", 6, "gather_shares">, I32EnumAttrCase<"Unshard", 7, "unshard">]>;

def Prim_RankReduction : Prim_Enum<"RankReduction", [
  I32EnumAttrCase<"Sum", 0, "sum">, I32EnumAttrCase<"Prod", 1, "prod">,
  I32EnumAttrCase<"Max", 2, "max">, I32EnumAttrCase<"Min", 3, "min">,
  I32EnumAttrCase<"Mean", 4, "mean">]>;

def Prim_CollectiveOp : Prim_Op<"collective", [IsCall, Differentiable], MayWrite> {
  let summary = "Combines or exchanges a tensor among all ranks";
  let description = [{
    | kind             | Each rank gets                                                          |
    |------------------|-------------------------------------------------------------------------|
    | `all_reduce`     | the `reduction` of all operands                                         |
    | `all_gather`     | all operands, one after another along axis 0                            |
    | `reduce_scatter` | its part along axis 0 of the `reduction`                                |
    | `broadcast`      | the operand of the rank `root`                                          |
    | `all_to_all`     | its part along axis 0 of each operand, one after another                |
    | `reduce_shares`  | its shard of the `reduction`, as a vector; see Shard in Collective.h    |
    | `gather_shares`  | a tensor with each shard as the operand of the rank that owns it has it |
    | `unshard`        | the tensor of which each rank's operand is the shard                    |

    `ranks` is the number of ranks that the sizes assume, or 0 if any will do. One that the model
    calls is `awaited` by other ranks. It has a write effect, so it is neither erased nor merged.
  }];
  let arguments = (ins Prim_CollectiveKind:$kind, Prim_Tensor:$input,
                       DefaultValuedOptionalAttr<Prim_RankReduction, "RankReduction::Sum">:$reduction,
                       DefaultValuedOptionalAttr<Prim_IntAttr, "0">:$root,
                       DefaultValuedOptionalAttr<Prim_IntAttr, "0">:$ranks, UnitAttr:$awaited);
  let assemblyFormat = "$kind operands attr-dict `:` functional-type(operands, results)";
}
