def Prim_UpdateSliceOp : Prim_Op<"update_slice"> {
  let summary = "The base, with the update in place of the slice that starts at the offsets";
  let description = [{
    The result is tied to `base`: unless a later step reads that, only the slice is written.

    `start`, an i64 scalar, is added to the offset along `axis`. If it is negative, or moves the slice
    past the end of the base, nothing is written. A vector has a start for each of the update's slices
    along `axis`, and no two of those that are written are equal.

    `seldom` says that most calls write nothing, so the report counts no bytes for it.
  }];
  let arguments = (ins Prim_Tensor:$base, Prim_Tensor:$update, Optional<Prim_Tensor>:$start,
                       Prim_IntAttr:$axis, Prim_ExprsAttr:$offsets, UnitAttr:$seldom);
  let methods = [{
    /// How many values of `start` keep the slice within the base.
    Expr getNumPlaces();
    bool hasStartForEachSlice() { return getStart() && getStart().getType().getRank() == 1; }
  }];
}
