def Prim_ConstantOp : Prim_SourceOp<"constant"> {
  let summary = "One value in every element";
  let description = "The value is an f64 for a float tensor, exact in its type, and else an i64.";
  let arguments = (ins TypedAttrInterface:$value);
  let assemblyFormat = "`(` $value `)` attr-dict `:` qualified(type($result))";
}

def Prim_IotaOp : Prim_SourceOp<"iota"> {
  let summary = "Each element's coordinate along an axis, as i64";
  let arguments = (ins Prim_IntAttr:$axis);
}

def Prim_TableOp : Prim_SourceOp<"table"> {
  let summary = "A vector of i32 that the compiler has computed";
  let arguments = (ins DenseI32ArrayAttr:$values);
}

def Prim_SizeOp : Prim_SourceOp<"size"> {
  let summary = "A size known only at run time, as an i64 scalar";
  let arguments = (ins Prim_ExprAttr:$value);
}

def Prim_RandomOp : Prim_Op<"random"> {
  let summary = "Uniform f32 numbers in [0, 1)";
  let description = [{
    The state is an i64[2] of seed and offset. Element `i` is word `i mod 4` of Philox4x32-10, keyed
    by the seed, at the counter (`i floordiv 4`, offset + draw). Each op on one state has its own
    `draw`, and the function advances the offset past them all.
  }];
  let arguments = (ins Prim_Tensor:$state, Prim_IntAttr:$draw);
}
