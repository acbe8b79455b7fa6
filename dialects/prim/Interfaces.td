#ifndef TCC_PRIM_INTERFACES
#define TCC_PRIM_INTERFACES

include "prim/PrimBase.td"

class Prim_Interface<string name> : OpInterface<name> { let cppNamespace = "::tcc::prim"; }

def Prim_DifferentiableInterface : Prim_Interface<"Differentiable"> {
  let description = "A gradient that reaches an op without this, or ZeroGradient, is an error.";
  let methods = [InterfaceMethod<"Adds to the gradient of each operand.",
    "void", "vjp", (ins "::tcc::prim::Gradients &":$grads)>];
}

def Prim_ElementwiseInterface : Prim_Interface<"Elementwise"> {
  let description = "Each element of the result depends on the same element of each operand.";
  let methods = [InterfaceMethod<"Computes one element in `arith` and `math`.",
    "::mlir::Value", "emitScalar", (ins "::mlir::ImplicitLocOpBuilder &":$b, "::mlir::ValueRange":$x)>];
}

def Prim_ViewInterface : Prim_Interface<"View"> {
  let description = "Each element of the result is one element of the only operand.";
  let methods = [InterfaceMethod<"Where in the operand an element of the result comes from.",
    "::tcc::Index", "sourceIndex", (ins "::llvm::ArrayRef<::tcc::Expr>":$index)>];
}

def Prim_CompositeInterface : Prim_Interface<"Composite"> {
  let description = "Stays whole through autodiff, and is then replaced by smaller primitives.";
  let methods = [InterfaceMethod<"Builds the result from smaller primitives.",
    "::tcc::prim::Tensor", "decompose", (ins "::tcc::prim::Builder &":$b)>];
}

def Prim_CallInterface : Prim_Interface<"Call"> {
  let description = "Runs apart from fused kernels, and reads its operands from memory.";
  let methods = [InterfaceMethod<"The operations in its matmuls.", "::tcc::Expr", "flops">];
}

def Prim_AttentionCallInterface : Prim_Interface<"AttentionCall"> {
  let description = "What prim.attention and prim.attention_backward share.";
  let methods = !listconcat(
    !foreach(name, ["Query", "Key", "Value", "Mask", "Bias", "Tiles", "State"],
      InterfaceMethod<"That operand, or null.", "::mlir::TypedValue<::tcc::prim::TensorType>", "get" # name>),
    [InterfaceMethod<"What the scores are multiplied by.", "::llvm::APFloat", "getScale">,
     InterfaceMethod<"The causal offset, or null.", "::tcc::prim::ExprAttr", "getDiagonalAttr">,
     InterfaceMethod<"The probability of dropping a weight.", "::llvm::APFloat", "getDropout">,
     InterfaceMethod<"Whether the mask zeroes products and hides no score.", "bool", "getMasksProducts">,
     InterfaceMethod<"Whether the statistics are one number for each row.", "bool", "getLogSumExp">,
     InterfaceMethod<"Whether the target's library is preferred.", "bool", "getLibrary">]);
}

// The op passes no gradient on, and that is its derivative.
def ZeroGradient : NativeOpTrait<"ZeroGradient"> { let cppNamespace = "::tcc::prim"; }

defvar IsCall = DeclareOpInterfaceMethods<Prim_CallInterface>;
defvar Differentiable = DeclareOpInterfaceMethods<Prim_DifferentiableInterface>;
defvar IsElementwise = DeclareOpInterfaceMethods<Prim_ElementwiseInterface>;
defvar View = DeclareOpInterfaceMethods<Prim_ViewInterface>;
defvar Composite = DeclareOpInterfaceMethods<Prim_CompositeInterface>;

#endif
