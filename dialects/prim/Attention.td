// Operands and attributes as Prim_AttentionCallInterface has them, and then the op's own.
class Prim_AttentionCallOp<string mnemonic, dag operands, dag attributes, list<Trait> traits = []>
    : Prim_MultiResultOp<mnemonic, !listconcat([Pure, IsCall, Prim_AttentionCallInterface,
                                                AttrSizedOperandSegments], traits)> {
  let arguments = !con(
      (ins Prim_Tensor:$query, Prim_Tensor:$key, Prim_Tensor:$value, Optional<Prim_Tensor>:$mask,
           Optional<Prim_Tensor>:$bias, Optional<Prim_Tensor>:$tiles, Optional<Prim_Tensor>:$state),
      operands,
      (ins F64Attr:$scale, OptionalAttr<Prim_ExprAttr>:$diagonal,
           DefaultValuedOptionalAttr<F64Attr, "0.0">:$dropout, UnitAttr:$masks_products),
      attributes, (ins UnitAttr:$log_sum_exp, UnitAttr:$library));
}

def Prim_AttentionOp : Prim_AttentionCallOp<"attention", (ins),
    (ins UnitAttr:$sums_weights, UnitAttr:$heads_inner), [Differentiable]> {
  let summary = "softmax(scale * query key' + bias) value, and the statistics of that softmax";
  let description = [{
    The query is [B, H, M, D], the key [B, G, N, D] and the value [B, G, N, E], in f16, bf16 or f32. Each
    of the G heads serves H / G neighbouring heads of the query. D and E are multiples of 8, up to 256,
    or in f32 up to 128.

    A key is visible unless the bool `mask` is false, or it lies past query + `diagonal`. A row with no
    visible key, or with nothing but -inf, gives zeros. The mask and the bias are [B, H, M, N], where
    any size may be 1. The bias is f32 or has the query's type. Scores are f32.

    With `masks_products` the mask hides no score. Where it is false the product of query and key
    counts as 0, so that the score is the bias alone, as after `masked_fill`.

    `tiles` is u8 [B, H, ceil(M / 64), ceil(N / 64)], where any size may be 1. It only saves work, and
    its bits are those of `AttentionTile` in Attention.h.

    With `dropout` above 0, `state` is a seed and an offset that nothing else draws from.

    The output is [B, H, M, E], or [B, M, H, E] with `heads_inner`. The statistics are f32
    [B, H, M, 2]. They are for prim.attention_backward, and are written only if they are used. With
    `sums_weights`, the derivative does not give that op the output.

    With `log_sum_exp` the statistics are [B, H, M, 1]: the logarithm of each row's sum of exponentials,
    as libraries have them. That would lose digits to a bias, so there is none. With `library` too, the
    target's library runs the op where it can.
  }];
  let results = (outs Prim_Tensor:$output, Prim_Tensor:$statistics);
  let assemblyFormat = [{
    $query `,` $key `,` $value oilist(`mask` $mask | `bias` $bias | `tiles` $tiles | `state` $state)
    attr-dict `:` functional-type(operands, results)
  }];
}

def Prim_AttentionBackwardOp : Prim_AttentionCallOp<"attention_backward",
    (ins Optional<Prim_Tensor>:$output, Prim_Tensor:$statistics, Prim_Tensor:$output_gradient),
    (ins DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{}">:$heads_inner,
         DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{}">:$joint, OptionalAttr<Prim_IntAttr>:$axis,
         DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{}">:$summed)> {
  let summary = "The gradients of prim.attention's query, key, value and, if it has one, bias";
  let description = [{
    It takes the operands and results of prim.attention, and the output's gradient. A result that is
    not used is not computed. The gradient of the bias is [B or 1, H or 1, M, N], as the bias is, and
    f32 if it has more elements than the bias.

    Softmax's gradient subtracts a weighted mean from each row. Without `output`, that is summed from
    the weights in f32: from the rounded output it would not cancel an offset.

    Two lists choose layouts for the gradients of the query (0), the key (1) and the value (2). In
    those in `heads_inner`, dimensions 1 and 2 change places. Those in `joint` are then concatenated
    along `axis` into one result, which has the place of the first in the list.

    Each result whose number is in `summed` has one more, after all the gradients: the f32 sums of each
    64 of its rows, from which the bias of a projection gets its gradient.
  }];
  let results = (outs Variadic<Prim_Tensor>:$written);
  let methods = [{
    ::mlir::ResultRange getGradients() { return getWritten().drop_back(getSummed().size()); }
    ::mlir::ResultRange getSums() { return getWritten().take_back(getSummed().size()); }
  }];
  let assemblyFormat = [{
    $query `,` $key `,` $value
    oilist(`mask` $mask | `bias` $bias | `tiles` $tiles | `state` $state | `output` $output)
    `statistics` $statistics `gradient` $output_gradient
    attr-dict `:` functional-type(operands, results)
  }];
}
