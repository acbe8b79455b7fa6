def Prim_ConvolutionRole : Prim_Enum<"ConvolutionRole", [
  I32EnumAttrCase<"Input", 0, "input">, I32EnumAttrCase<"Weight", 1, "weight">,
  I32EnumAttrCase<"Output", 2, "output">]>;

def Prim_ConvolutionOp : Prim_Op<"convolution", [IsCall, Differentiable]> {
  let summary = "The cross-correlation of an input with a weight, or one of its two gradients";
  let description = [{
    It relates an input [N, C, ...], a weight [K, C / groups, ...] and an output [N, K, ...], with 1
    to 3 spatial dimensions. `yields` names the one that is the result, and the operands are the other
    two in that order. So `input` is a transposed convolution. It accumulates in the compute type.

    The padding is of zeros, on both sides. With `channels_last`, dimension 1 of all three is moved to
    the end.
  }];
  let arguments = (ins Prim_ConvolutionRole:$yields, Prim_Tensor:$first, Prim_Tensor:$second,
                       DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$padding,
                       DenseI64ArrayAttr:$dilations, UnitAttr:$channels_last);
  let assemblyFormat = [{
    $yields operands `strides` $strides `padding` $padding `dilations` $dilations attr-dict
    `:` functional-type(operands, results)
  }];
}
