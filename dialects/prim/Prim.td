include "prim/PrimBase.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Prim_Enum<string name, list<I32EnumAttrCase> cases> : I32EnumAttr<name, name, cases> {
  let cppNamespace = "::tcc::prim";
}

def Prim_Comparison : Prim_Enum<"Comparison", [
  I32EnumAttrCase<"Eq", 0, "eq">, I32EnumAttrCase<"Ne", 1, "ne">, I32EnumAttrCase<"Lt", 2, "lt">,
  I32EnumAttrCase<"Le", 3, "le">, I32EnumAttrCase<"Gt", 4, "gt">, I32EnumAttrCase<"Ge", 5, "ge">]>;

def Prim_Reduction : Prim_Enum<"Reduction", [
  I32EnumAttrCase<"Sum", 0, "sum">, I32EnumAttrCase<"Prod", 1, "prod">,
  I32EnumAttrCase<"Max", 2, "max">, I32EnumAttrCase<"Min", 3, "min">,
  I32EnumAttrCase<"ExpSum", 4, "exp_sum">]>;

def Prim_ConvolutionRole : Prim_Enum<"ConvolutionRole", [
  I32EnumAttrCase<"Input", 0, "input">, I32EnumAttrCase<"Weight", 1, "weight">,
  I32EnumAttrCase<"Output", 2, "output">]>;

def Prim_AttentionResult : Prim_Enum<"AttentionResult", [
  I32EnumAttrCase<"Output", 0, "output">, I32EnumAttrCase<"Statistics", 1, "statistics">,
  I32EnumAttrCase<"QueryGradient", 2, "query_gradient">,
  I32EnumAttrCase<"KeyGradient", 3, "key_gradient">,
  I32EnumAttrCase<"ValueGradient", 4, "value_gradient">,
  I32EnumAttrCase<"BiasGradient", 5, "bias_gradient">]>;

def Prim_Float8Recipe : Prim_Enum<"Float8Recipe", [
  I32EnumAttrCase<"Tensorwise", 0, "tensorwise">, I32EnumAttrCase<"Rowwise", 1, "rowwise">,
  I32EnumAttrCase<"Delayed", 2, "delayed">]>;

// These two have the numbers that objects store.
def Prim_CollectiveKind : Prim_Enum<"CollectiveKind", [
  I32EnumAttrCase<"AllReduce", 0, "all_reduce">, I32EnumAttrCase<"AllGather", 1, "all_gather">,
  I32EnumAttrCase<"ReduceScatter", 2, "reduce_scatter">, I32EnumAttrCase<"Broadcast", 3, "broadcast">,
  I32EnumAttrCase<"AllToAll", 4, "all_to_all">, I32EnumAttrCase<"ReduceShares", 5, "reduce_shares">,
  I32EnumAttrCase<"GatherShares", 6, "gather_shares">]>;

def Prim_RankReduction : Prim_Enum<"RankReduction", [
  I32EnumAttrCase<"Sum", 0, "sum">, I32EnumAttrCase<"Prod", 1, "prod">,
  I32EnumAttrCase<"Max", 2, "max">, I32EnumAttrCase<"Min", 3, "min">,
  I32EnumAttrCase<"Mean", 4, "mean">]>;

//===----------------------------------------------------------------------===//
// Interfaces
//===----------------------------------------------------------------------===//

class Prim_Interface<string name> : OpInterface<name> { let cppNamespace = "::tcc::prim"; }

def Prim_DifferentiableInterface : Prim_Interface<"Differentiable"> {
  let description = "An op without this interface passes no gradient on.";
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
  let methods = [InterfaceMethod<"The operations in its matrix products.", "::tcc::Expr", "flops">];
}

defvar IsCall = DeclareOpInterfaceMethods<Prim_CallInterface>;
defvar Differentiable = DeclareOpInterfaceMethods<Prim_DifferentiableInterface>;
defvar IsElementwise = DeclareOpInterfaceMethods<Prim_ElementwiseInterface>;
defvar View = DeclareOpInterfaceMethods<Prim_ViewInterface>;
defvar Composite = DeclareOpInterfaceMethods<Prim_CompositeInterface>;

//===----------------------------------------------------------------------===//
// Families
//===----------------------------------------------------------------------===//

// `typeRule` gives the result's type or throws; it serves both the builder and the verifier.
// Where the result's type is a parameter of the op, the rule checks it and returns it.
class Prim_Op<string mnemonic, list<Trait> traits = []>
    : Op<Prim_Dialect, mnemonic, !listconcat([Pure], traits)> {
  let results = (outs Prim_Tensor:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
  let extraClassDeclaration = "TensorType typeRule();";
  string typeRuleDefinition = "";
  let extraClassDefinition = typeRuleDefinition # [{
    ::llvm::LogicalResult $cppClass::verify() {
      return verifyTypeRule(*this, [this] { return typeRule(); });
    }
  }];
}

// Operands and result have one type, whose elements are of the kind `elements`.
class Prim_UniformOp<string mnemonic, string elements, list<Trait> traits>
    : Prim_Op<mnemonic, !listconcat([SameOperandsAndResultType], traits)> {
  let assemblyFormat = "operands attr-dict `:` qualified(type($result))";
  let typeRuleDefinition =
      "TensorType $cppClass::typeRule() { return uniformType(*this, Elements::" # elements # "); }";
}

class Prim_UnaryOp<string mnemonic, string elements, string text, list<Trait> traits = [Differentiable]>
    : Prim_UniformOp<mnemonic, elements, !listconcat([IsElementwise], traits)> {
  let summary = text;
  let arguments = (ins Prim_Tensor:$input);
}

class Prim_BinaryOp<string mnemonic, string elements, string text, list<Trait> traits = [Differentiable]>
    : Prim_UniformOp<mnemonic, elements, !listconcat([IsElementwise], traits)> {
  let summary = text;
  let arguments = (ins Prim_Tensor:$lhs, Prim_Tensor:$rhs);
}

class Prim_SourceOp<string mnemonic> : Prim_Op<mnemonic> {
  let assemblyFormat = "attr-dict `:` qualified(type($result))";
}

//===----------------------------------------------------------------------===//
// Sources
//===----------------------------------------------------------------------===//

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

//===----------------------------------------------------------------------===//
// Elementwise
//===----------------------------------------------------------------------===//

def Prim_NegOp : Prim_UnaryOp<"neg", "Number", "Negation">;
def Prim_AbsOp : Prim_UnaryOp<"abs", "Number", "Magnitude; the slope at zero is zero">;
def Prim_NotOp : Prim_UnaryOp<"not", "Bits", "Every bit flipped", []>;
def Prim_ExpOp : Prim_UnaryOp<"exp", "Float", "e to the power of x">;
def Prim_Expm1Op : Prim_UnaryOp<"expm1", "Float", "exp(x) - 1, accurate near zero">;
def Prim_LogOp : Prim_UnaryOp<"log", "Float", "Natural logarithm">;
def Prim_Log2Op : Prim_UnaryOp<"log2", "Float", "Logarithm to base 2">;
def Prim_Log10Op : Prim_UnaryOp<"log10", "Float", "Logarithm to base 10">;
def Prim_Log1pOp : Prim_UnaryOp<"log1p", "Float", "log(1 + x), accurate near zero">;
def Prim_SqrtOp : Prim_UnaryOp<"sqrt", "Float", "Square root, correctly rounded">;
def Prim_RsqrtOp : Prim_UnaryOp<"rsqrt", "Float", "Reciprocal square root">;
def Prim_SinOp : Prim_UnaryOp<"sin", "Float", "Sine">;
def Prim_CosOp : Prim_UnaryOp<"cos", "Float", "Cosine">;
def Prim_TanOp : Prim_UnaryOp<"tan", "Float", "Tangent">;
def Prim_TanhOp : Prim_UnaryOp<"tanh", "Float", "Hyperbolic tangent">;
def Prim_ErfOp : Prim_UnaryOp<"erf", "Float", "Error function">;
def Prim_FloorOp : Prim_UnaryOp<"floor", "Float", "Rounded down", []>;
def Prim_CeilOp : Prim_UnaryOp<"ceil", "Float", "Rounded up", []>;
def Prim_TruncOp : Prim_UnaryOp<"trunc", "Float", "Rounded towards zero", []>;
def Prim_RoundOp : Prim_UnaryOp<"round", "Float", "Rounded to nearest, ties to even", []>;
def Prim_DetachOp : Prim_UnaryOp<"detach", "Any", "The operand, with no gradient passed to it", []>;

def Prim_AddOp : Prim_BinaryOp<"add", "Number", "Sum">;
def Prim_SubOp : Prim_BinaryOp<"sub", "Number", "Difference">;
def Prim_MulOp : Prim_BinaryOp<"mul", "Number", "Product">;
def Prim_DivOp : Prim_BinaryOp<"div", "Number", "Quotient; integers round towards zero, and x / 0 is x">;
def Prim_RemOp : Prim_BinaryOp<"rem", "Number", "Remainder with the dividend's sign, as C's fmod and %">;
def Prim_PowOp : Prim_BinaryOp<"pow", "Float", "Power">;
def Prim_Atan2Op : Prim_BinaryOp<"atan2", "Float", "Angle of the point (rhs, lhs)">;
def Prim_MaxOp : Prim_BinaryOp<"max", "Any", "The larger, or NaN; a tie splits the gradient">;
def Prim_MinOp : Prim_BinaryOp<"min", "Any", "The smaller, or NaN; a tie splits the gradient">;
def Prim_AndOp : Prim_BinaryOp<"and", "Bits", "Bitwise and", []>;
def Prim_OrOp : Prim_BinaryOp<"or", "Bits", "Bitwise or", []>;
def Prim_XorOp : Prim_BinaryOp<"xor", "Bits", "Bitwise exclusive or", []>;

def Prim_FmaOp : Prim_UniformOp<"fma", "Float", [IsElementwise, Differentiable]> {
  let summary = "lhs * rhs + addend, rounded once; no other op is ever contracted";
  let arguments = (ins Prim_Tensor:$lhs, Prim_Tensor:$rhs, Prim_Tensor:$addend);
}

def Prim_SpecialOp : Prim_UniformOp<"special", "Wide", [IsElementwise]> {
  let summary = "A function of NVIDIA's libdevice, by its C name for doubles";
  let description = "It passes no gradient; `redirect` gives it one.";
  let arguments = (ins StrAttr:$function, Variadic<Prim_Tensor>:$inputs);
  let assemblyFormat = "$function $inputs attr-dict `:` qualified(type($result))";
}

def Prim_LibdeviceOp : Op<Prim_Dialect, "libdevice", [Pure, SameOperandsAndResultType]> {
  let summary = "The scalar form of `special`, for the functions that `math` lacks";
  let arguments = (ins StrAttr:$function, Variadic<AnyTypeOf<[F32, F64]>>:$inputs);
  let results = (outs AnyTypeOf<[F32, F64]>:$result);
  let assemblyFormat = "$function $inputs attr-dict `:` type($result)";
}

def Prim_BitcastOp : Prim_Op<"bitcast", [IsElementwise]> {
  let summary = "The same bits as another element type";
  let arguments = (ins Prim_Tensor:$input);
}

def Prim_CompareOp : Prim_Op<"compare", [IsElementwise]> {
  let summary = "Comparison; with a NaN only `ne` holds";
  let arguments = (ins Prim_Tensor:$lhs, Prim_Tensor:$rhs, Prim_Comparison:$kind);
  let assemblyFormat = "$kind operands attr-dict `:` functional-type(operands, results)";
}

def Prim_SelectOp : Prim_Op<"select", [IsElementwise, Differentiable]> {
  let summary = "One of two values, by a condition";
  let arguments = (ins Prim_Tensor:$condition, Prim_Tensor:$on_true, Prim_Tensor:$on_false);
}

def Prim_ConvertOp : Prim_Op<"convert", [IsElementwise, Differentiable]> {
  let summary = "Another element type";
  let description = [{
    Floats round to nearest even; a float becomes an integer by rounding towards zero; anything
    becomes a bool by comparing with zero. f8e4m3 saturates, infinities included.
  }];
  let arguments = (ins Prim_Tensor:$input);
}

def Prim_CheckIndexOp : Prim_UniformOp<"check_index", "Index", []> {
  let summary = "The operand where it is in [0, size); elsewhere 0, and the error flag is set";
  let arguments = (ins Prim_Tensor:$input, Prim_ExprAttr:$size);
}

def Prim_RedirectOp : Prim_UniformOp<"redirect", "Float", [Composite, Differentiable]> {
  let summary = "The first operand's value, whose gradient goes to the second";
  let arguments = (ins Prim_Tensor:$input, Prim_Tensor:$receiver);
}

def Prim_HandoffOp : Prim_UniformOp<"handoff", "Float", []> {
  let summary = "A gradient that forward computes; whatever uses the result belongs to backward";
  let arguments = (ins Prim_Tensor:$input);
}

def Prim_MaterializeOp : Prim_UniformOp<"materialize", "Any", []> {
  let summary = "The operand, written to a buffer of its own";
  let arguments = (ins Prim_Tensor:$input);
}

//===----------------------------------------------------------------------===//
// Movement
//===----------------------------------------------------------------------===//

def Prim_BroadcastOp : Prim_Op<"broadcast", [View, Differentiable]> {
  let summary = "Repeats the dimensions of size 1; the rank stays";
  let arguments = (ins Prim_Tensor:$input);
}

def Prim_ReshapeOp : Prim_Op<"reshape", [View, Differentiable]> {
  let summary = "The same elements in row-major order, with other sizes";
  let arguments = (ins Prim_Tensor:$input);
}

def Prim_TransposeOp : Prim_Op<"transpose", [View, Differentiable]> {
  let summary = "Dimension i of the result is dimension order[i] of the operand";
  let arguments = (ins Prim_Tensor:$input, DenseI64ArrayAttr:$order);
}

def Prim_SliceOp : Prim_Op<"slice", [View, Differentiable]> {
  let summary = "Every step-th element along an axis, from start; the result's type gives the count";
  let arguments = (ins Prim_Tensor:$input, Prim_IntAttr:$axis, Prim_ExprAttr:$start, Prim_IntAttr:$step);
}

def Prim_ReverseOp : Prim_Op<"reverse", [View, Differentiable]> {
  let summary = "One axis in the opposite order";
  let arguments = (ins Prim_Tensor:$input, Prim_IntAttr:$axis);
}

def Prim_SpreadOp : Prim_Op<"spread", [Differentiable]> {
  let summary = "The transpose of slice: zeros, with the operand where that slice would read";
  let arguments = (ins Prim_Tensor:$input, Prim_IntAttr:$axis, Prim_ExprAttr:$start, Prim_IntAttr:$step);
}

def Prim_ConcatOp : Prim_Op<"concat", [Differentiable]> {
  let summary = "The operands one after another along an axis";
  let arguments = (ins Variadic<Prim_Tensor>:$inputs, Prim_IntAttr:$axis);
}

//===----------------------------------------------------------------------===//
// Indexing
//===----------------------------------------------------------------------===//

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

def Prim_PlaceOp : Prim_Op<"place"> {
  let summary = "result[positions[i]] = input[i], for vectors; the positions are a permutation";
  let arguments = (ins Prim_Tensor:$input, Prim_Tensor:$positions);
}

def Prim_SearchOp : Prim_Op<"search"> {
  let summary = "For each key, the first place in [begin, end) of a sorted vector that is not less";
  let arguments = (ins Prim_Tensor:$sorted, Prim_Tensor:$keys, Prim_Tensor:$begin, Prim_Tensor:$end);
}

def Prim_SegmentSumOp : Prim_Op<"segment_sum"> {
  let summary = "Slice n sums the slices order[j] of the input, for j in [begin[n], end[n])";
  let description = "The sum runs in order of j, and has the input's compute type.";
  let arguments = (ins Prim_Tensor:$input, Prim_Tensor:$order, Prim_Tensor:$begin, Prim_Tensor:$end,
                       Prim_IntAttr:$axis);
}

//===----------------------------------------------------------------------===//
// Reductions and products
//===----------------------------------------------------------------------===//

def Prim_ReduceOp : Prim_Op<"reduce", [Differentiable]> {
  let summary = "Combines along sorted axes, which stay with size 1";
  let description = [{
    Max and min propagate NaN, and share the gradient among ties. `lanes`, once set, fixes the order
    of the arithmetic: it is the number of neighbouring elements that one thread holds.

    The rest comes only with a fixed order; ReductionSpace.h says what it means for the threads.
    With `band`, each so many rows of a matrix give a row of the result. With `skewed`, a row's
    groups of lanes start at multiples of `lanes` in the whole tensor. `exp_sum` is the sum of
    exp(x - max(x)) along rows, in one pass.
  }];
  let arguments = (ins Prim_Tensor:$input, Prim_Reduction:$kind, DenseI64ArrayAttr:$axes,
                       OptionalAttr<Prim_IntAttr>:$lanes, OptionalAttr<Prim_IntAttr>:$band,
                       UnitAttr:$skewed);
  let assemblyFormat = "$kind operands $axes attr-dict `:` functional-type(operands, results)";
}

def Prim_CumsumOp : Prim_Op<"cumsum", [Differentiable]> {
  let summary = "Running sum along an axis, each element included";
  let arguments = (ins Prim_Tensor:$input, Prim_IntAttr:$axis);
}

def Prim_MatmulOp : Prim_Op<"matmul", [IsCall, Differentiable]> {
  let summary = "[batch..., M, K] times [batch..., K, N], plus optional addends";
  let description = [{
    It accumulates in the compute type and rounds once, after a tanh `gelu` if it has one. The result
    and the addends have the operands' element type or their compute type. The addends are a bias [N],
    a sum with the result's sizes, or both in that order.

    A `padded` result has more than N columns, and the others hold anything, NaN included.

    `split` names a size: 1 for M, 2 for N, 3 for K. What it has beyond a multiple of 8 is multiplied
    first, by a call of its own. For K that part is rounded too.
  }];
  let arguments = (ins Prim_Tensor:$lhs, Prim_Tensor:$rhs, Variadic<Prim_Tensor>:$addends,
                       UnitAttr:$gelu, UnitAttr:$padded, OptionalAttr<Prim_IntAttr>:$split);
  let extraClassDeclaration = [{
    TensorType typeRule();
    /// These two are null if it has none.
    ::mlir::Value getBias();
    ::mlir::Value getSum();
    /// Whether nothing is done to the product but to add a bias.
    bool isLinear() { return !getSum() && !getGelu() && !getPadded() && !getSplit(); }
  }];
}

def Prim_FactorSumOp : Prim_Op<"factor_sum", [IsCall]> {
  let summary = "The sum over K of a product's left factor, [M], or of its right, [N]";
  let description = [{
    The operand is the result of a prim.matmul in the same function, whose call computes this too.
    That product has no batch and no addend.
  }];
  let arguments = (ins Prim_Tensor:$product, UnitAttr:$right);
}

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

//===----------------------------------------------------------------------===//
// float8
//===----------------------------------------------------------------------===//

def Prim_ScaledMatmulOp : Prim_Op<"scaled_matmul", [IsCall, Differentiable]> {
  let summary = "[M, K] times the transpose of [N, K], in float8; a gradient is refused";
  let description = [{
    N and K are multiples of 16. The sum is f32. It is multiplied by the two f32 scalars in `scales`,
    if those are there, and rounded to f16, bf16 or f32. With `fast`, tensor cores may keep fewer
    bits of the running sum.
  }];
  let arguments = (ins Prim_Tensor:$lhs, Prim_Tensor:$rhs, Variadic<Prim_Tensor>:$scales, UnitAttr:$fast);
}

def Prim_TransposedCopyOp : Prim_Op<"transposed_copy", [Differentiable]> {
  let summary = "The transpose of a float8 matrix, written by the kernel that computes the matrix";
  let description = "Both sizes are multiples of 16. With `early`, forward makes it for backward.";
  let arguments = (ins Prim_Tensor:$input, UnitAttr:$early);
}

def Prim_Float8LinearOp : Prim_Op<"float8_linear", [Composite, Differentiable]> {
  let summary = "[M, K] times [K, N], with both factors scaled and rounded to float8";
  let description = [{
    So are the factors of its two gradients. The `delayed` recipe takes the histories of the input, of
    the weight and, to be differentiated, of the result's gradient. Its gradient rule updates the last.
    An empty history stands for the tensor at hand, or with `cold_start` for a scale of 1.
  }];
  let arguments = (ins Prim_Float8Recipe:$recipe, Prim_Tensor:$input, Prim_Tensor:$weight,
                       Variadic<Prim_Tensor>:$histories, UnitAttr:$cold_start);
  let assemblyFormat = "$recipe operands attr-dict `:` functional-type(operands, results)";
}

//===----------------------------------------------------------------------===//
// Collectives
//===----------------------------------------------------------------------===//

def Prim_CollectiveOp : Prim_Op<"collective", [IsCall, Differentiable]> {
  let summary = "Combines or exchanges a tensor among all ranks";
  let description = [{
    | kind             | Each rank gets                                                          |
    |------------------|-------------------------------------------------------------------------|
    | `all_reduce`     | the `reduction` of all operands                                         |
    | `all_gather`     | all operands, one after another along axis 0                            |
    | `reduce_scatter` | its part along axis 0 of the `reduction`                                |
    | `broadcast`      | the operand of the rank `root`                                          |
    | `all_to_all`     | its part along axis 0 of each operand, one after another                |
    | `reduce_shares`  | its share of the `reduction`, as a vector; see Share in Collective.h    |
    | `gather_shares`  | a tensor with each share as the operand of the rank that owns it has it |

    `ranks` is the number of ranks that the sizes assume, or 0 if any will do.
  }];
  let arguments = (ins Prim_CollectiveKind:$kind, Prim_Tensor:$input,
                       DefaultValuedOptionalAttr<Prim_RankReduction, "RankReduction::Sum">:$reduction,
                       DefaultValuedOptionalAttr<Prim_IntAttr, "0">:$root,
                       DefaultValuedOptionalAttr<Prim_IntAttr, "0">:$ranks);
  let assemblyFormat = "$kind operands attr-dict `:` functional-type(operands, results)";
}

//===----------------------------------------------------------------------===//
// Custom ops
//===----------------------------------------------------------------------===//

def Prim_CustomOp : Prim_Op<"custom", [IsCall, Differentiable]> {
  let summary = "One result of a call to a C function that the user links";
  let description = [{
    `callee` is the operator, as in `my::op`. Its arguments are `names` and `values`, where a unit
    stands for the next operand, and the elements of a list share a name. `signature` has the types of
    the operands and of all the results, of which this op `yields` one.

    Ops with the same callee and `site` become one call. It is never repeated, or merged with another,
    because the function may draw random numbers.
  }];
  let arguments = (ins Variadic<Prim_Tensor>:$inputs, StrAttr:$callee, StrArrayAttr:$names,
                       ArrayAttr:$values, TypeAttrOf<FunctionType>:$signature, Prim_IntAttr:$site,
                       Prim_IntAttr:$yields, UnitAttr:$has_backward);
  let assemblyFormat = "$callee `(` $inputs `)` attr-dict `:` functional-type(operands, results)";
}

//===----------------------------------------------------------------------===//
// Composites
//===----------------------------------------------------------------------===//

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

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

def Prim_LoopOp : Prim_Op<"loop", [IsCall, Differentiable,
                                   DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Repeats a function while a condition holds";
  let description = [{
    The function takes the inputs. It returns the next condition, and new values for the last
    `num_carried` inputs. The result is only a handle for prim.carried.
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, Prim_Tensor:$condition,
                       Variadic<Prim_Tensor>:$inputs, Prim_IntAttr:$num_carried);
  let assemblyFormat =
      "$callee `(` $inputs `)` `while` $condition attr-dict `:` functional-type(operands, results)";
  let extraClassDeclaration = [{
    TensorType typeRule();
    ::mlir::OperandRange getCarried() { return getInputs().take_back(getNumCarried()); }
  }];
}

def Prim_CarriedOp : Prim_Op<"carried", [IsCall, Differentiable]> {
  let summary = "One carried value of a prim.loop, after its last trip; a gradient is refused";
  let arguments = (ins Prim_Tensor:$loop, Prim_IntAttr:$index);
}

def Prim_DefineSizeOp : Prim_Op<"define_size"> {
  let summary = "Says that a symbol in later types and attributes has the value of an i64 scalar";
  let description = [{
    The value is in the symbol's range, and at most `bound`. The function returns the result as a
    hidden one, until --tcc-pad-sizes removes the symbol.
  }];
  let arguments = (ins Prim_Tensor:$input, Prim_ExprAttr:$symbol, OptionalAttr<Prim_ExprAttr>:$bound);
}
