def Prim_UpdateSliceOp : Prim_Op<"update_slice"> {
  let summary = "The base, with the update in place of the slice that starts at the offsets";
  let description = [{
    The result is tied to `base`: unless a later step reads that, only the slice is written.

    `start`, an i64 scalar, is added to the offset along `axis`. If it is negative, or moves the slice
    past the end of the base, nothing is written.
  }];
  let arguments = (ins Prim_Tensor:$base, Prim_Tensor:$update, Optional<Prim_Tensor>:$start,
                       Prim_IntAttr:$axis, Prim_ExprsAttr:$offsets);
  let methods = [{
    /// How many values of `start` keep the slice within the base.
    Expr getNumPlaces();
  }];
}
