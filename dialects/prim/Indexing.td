def Prim_GatherOp : Prim_Op<"gather", [Differentiable]> {
  let summary = "The slices along an axis that the indices name";
  let description = [{
    The dimensions of the indices take the place of the axis. Indices are clamped into range:
    `check_index` is what reports them.
  }];
  let arguments = (ins Prim_Tensor:$input, Prim_Tensor:$indices, Prim_IntAttr:$axis);
}

def Prim_ScatterOp : Prim_Op<"scatter", [Composite, Differentiable]> {
  let summary = "The transpose of gather: updates added to, or put in place of, slices of a base";
  let description = "Updates of one slice are added in a fixed order; without `add`, the last wins.";
  let arguments = (ins Prim_Tensor:$base, Prim_Tensor:$indices, Prim_Tensor:$updates,
                       Prim_IntAttr:$axis, UnitAttr:$add);
}

def Prim_PlaceOp : Prim_Op<"place", [Differentiable]> {
  let summary = "result[positions[i]] = input[i], for vectors; the positions are a permutation";
  let arguments = (ins Prim_Tensor:$input, Prim_Tensor:$positions);
}

def Prim_SortOp : Prim_MultiResultOp<"sort", [Pure, IsCall]> {
  let summary = "A stable sort of each row of a matrix of i32 or i64 keys";
  let description = [{
    `order` is i64, and says where in its row each sorted key was. Keys are compared by the lowest
    `bits` bits of key - `least`, without a sign, so a narrow range of keys sorts in fewer passes.
  }];
  let arguments = (ins Prim_Tensor:$keys, Prim_IntAttr:$least, Prim_IntAttr:$bits);
  let results = (outs Prim_Tensor:$sorted, Prim_Tensor:$order);
}

def Prim_SearchOp : Prim_Op<"search"> {
  let summary = "For each key, the first place in [begin, end) of a sorted vector that is not less";
  let arguments = (ins Prim_Tensor:$sorted, Prim_Tensor:$keys, Prim_Tensor:$begin, Prim_Tensor:$end);
}

def Prim_SegmentSumOp : Prim_Op<"segment_sum", [Differentiable]> {
  let summary = "Slice n sums the slices order[j] of the input, for j in [begin[n], end[n])";
  let description = [{
    The sum runs in order of j, and has the input's compute type. The ends are sorted, and no two
    segments overlap.
  }];
  let arguments = (ins Prim_Tensor:$input, Prim_Tensor:$order, Prim_Tensor:$begin, Prim_Tensor:$end,
                       Prim_IntAttr:$axis);
}
