class Prim_CompositeOp<string mnemonic> : Prim_UniformOp<mnemonic, "Wide", [Composite, Differentiable]>;

def Prim_SigmoidOp : Prim_CompositeOp<"sigmoid"> {
  let summary = "1 / (1 + exp(-x))";
  let arguments = (ins Prim_Tensor:$input);
}

def Prim_SiluOp : Prim_CompositeOp<"silu"> {
  let summary = "x * sigmoid(x)";
  let arguments = (ins Prim_Tensor:$input);
}

def Prim_GeluOp : Prim_CompositeOp<"gelu"> {
  let summary = "x times the normal distribution function of x, or its tanh approximation";
  let arguments = (ins Prim_Tensor:$input, UnitAttr:$approximate);
}

def Prim_GeluSlopeOp : Prim_CompositeOp<"gelu_slope"> {
  let summary = "The derivative of prim.gelu";
  let arguments = (ins Prim_Tensor:$input, UnitAttr:$approximate);
}

def Prim_SoftmaxOp : Prim_Op<"softmax", [Composite, Differentiable]> {
  let summary = "Softmax along an axis, rounded to the result's type";
  let description = "With `safe`, a row of nothing but -inf gives zeros and not NaN.";
  let arguments = (ins Prim_Tensor:$input, Prim_IntAttr:$axis, UnitAttr:$safe);
}

def Prim_LogSoftmaxOp : Prim_Op<"log_softmax", [Composite, Differentiable]> {
  let summary = "Logarithm of the softmax along an axis";
  let arguments = (ins Prim_Tensor:$input, Prim_IntAttr:$axis);
}

def Prim_NormalizeOp : Prim_Op<"normalize", [Composite, Differentiable]> {
  let summary = "Layer norm if `centered`, else RMS norm, over sorted axes and without weights";
  let arguments = (ins Prim_Tensor:$input, DenseI64ArrayAttr:$axes, F64Attr:$epsilon, UnitAttr:$centered);
}

def Prim_CrossEntropyOp : Prim_Op<"cross_entropy", [Composite, Differentiable]> {
  let summary = "The loss of each row of logits against its class, with label smoothing";
  let description = "The targets and the result have the logits' sizes, with 1 along the axis.";
  let arguments = (ins Prim_Tensor:$logits, Prim_Tensor:$targets, Prim_IntAttr:$axis, F64Attr:$smoothing);
}
