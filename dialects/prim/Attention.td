def Prim_AttentionResult : Prim_Enum<"AttentionResult", [
  I32EnumAttrCase<"Output", 0, "output">, I32EnumAttrCase<"Statistics", 1, "statistics">,
  I32EnumAttrCase<"QueryGradient", 2, "query_gradient">,
  I32EnumAttrCase<"KeyGradient", 3, "key_gradient">,
  I32EnumAttrCase<"ValueGradient", 4, "value_gradient">,
  I32EnumAttrCase<"BiasGradient", 5, "bias_gradient">]>;

def Prim_AttentionOp : Prim_Op<"attention", [IsCall, Differentiable, AttrSizedOperandSegments]> {
  let summary = "softmax(scale * query key' + bias) value, or one of its gradients";
  let description = [{
    The query is [B, H, M, D], the key [B, G, N, D] and the value [B, G, N, E], in f16 or bf16. Each
    of the G heads serves H / G neighbouring heads of the query. D and E are multiples of 8, up to 256.

    A key is visible unless the bool `mask` is false, or it lies past query + `diagonal`. A row with no
    visible key, or with nothing but -inf, gives zeros. The mask and the bias are [B, H, M, N], where
    any size may be 1. The bias is f32 or has the query's type. Scores are f32.

    `tiles` is u8 [B, H, ceil(M / 64), ceil(N / 64)], where any size may be 1. It only saves work, and
    its bits are those of `AttentionTile` in Attention.h.

    With `dropout` above 0, `state` is a seed and an offset that nothing else draws from.

    `yields` says what the result is. Ops that differ only in that, and in the result's layout, become
    one call. The output is [B, H, M, E] and the statistics f32 [B, H, M, 2]. A gradient needs both,
    and the output's gradient. That of the bias is [B or 1, H or 1, M, N], as the bias is.

    With `heads_inner` the result's dimensions 1 and 2 change places. Gradients of query, key and value
    may be yielded together, concatenated along `axis` of the result.
  }];
  let arguments = (ins Prim_Tensor:$query, Prim_Tensor:$key, Prim_Tensor:$value,
                       Optional<Prim_Tensor>:$mask, Optional<Prim_Tensor>:$bias,
                       Optional<Prim_Tensor>:$tiles, Optional<Prim_Tensor>:$state,
                       Optional<Prim_Tensor>:$output, Optional<Prim_Tensor>:$statistics,
                       Optional<Prim_Tensor>:$gradient, F64Attr:$scale,
                       OptionalAttr<Prim_ExprAttr>:$diagonal, DefaultValuedOptionalAttr<F64Attr, "0.0">:$dropout,
                       DenseI32ArrayAttr:$yields, OptionalAttr<Prim_IntAttr>:$axis, UnitAttr:$heads_inner);
  let assemblyFormat = [{
    custom<AttentionResults>($yields) $query `,` $key `,` $value
    oilist(`mask` $mask | `bias` $bias | `tiles` $tiles | `state` $state | `output` $output |
           `statistics` $statistics | `gradient` $gradient)
    attr-dict `:` functional-type(operands, results)
  }];
}
