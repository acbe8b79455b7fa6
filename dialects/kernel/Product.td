// What the library calls of the kernel and plan dialects say alike. The first explains it.
include "prim/PrimBase.td"

defvar Kernel_ProductAttributes = (ins
  Prim_ExprsAttr:$sizes, Prim_ExprsAttr:$lhs_layout, Prim_ExprsAttr:$rhs_layout,
  UnitAttr:$lhs_transposed, UnitAttr:$rhs_transposed, OptionalAttr<Prim_ExprAttr>:$result_stride,
  OptionalAttr<Prim_IntAttr>:$split, UnitAttr:$accumulates, UnitAttr:$gelu, UnitAttr:$sums_rhs,
  OptionalAttr<FlatSymbolRefAttr>:$fallback, OptionalAttr<FlatSymbolRefAttr>:$finish);

def Kernel_ConvolutionRoleAttr
    : Attr<CPred<"::llvm::isa<::tcc::prim::ConvolutionRoleAttr>($_self)">, "role in a convolution"> {
  let storageType = "::tcc::prim::ConvolutionRoleAttr";
  let returnType = "::tcc::prim::ConvolutionRole";
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall = "::tcc::prim::ConvolutionRoleAttr::get($_builder.getContext(), $0)";
}

defvar Kernel_ConvolutionAttributes = (ins
  Kernel_ConvolutionRoleAttr:$yields, Prim_ExprsAttr:$input_sizes, Prim_ExprsAttr:$weight_sizes,
  Prim_ExprsAttr:$output_sizes, DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$padding,
  DenseI64ArrayAttr:$dilations, UnitAttr:$channels_last);

defvar Kernel_ConvolutionFormat = [{
  `input` `` $input_sizes `weight` `` $weight_sizes `output` `` $output_sizes `strides` $strides
  `padding` $padding `dilations` $dilations attr-dict
}];

// An enum of the prim dialect, stored by its name.
class Kernel_PrimEnumAttr<string name> : Attr<
    CPred<"::llvm::isa<::mlir::StringAttr>($_self) && ::tcc::prim::symbolize" # name #
          "(::llvm::cast<::mlir::StringAttr>($_self).getValue()).has_value()">, "name of a " # name> {
  let storageType = "::mlir::StringAttr";
  let returnType = "::tcc::prim::" # name;
  let convertFromStorage = "*::tcc::prim::symbolize" # name # "($_self.getValue())";
  let constBuilderCall = "$_builder.getStringAttr(::tcc::prim::stringify" # name # "($0))";
  let valueType = NoneType;
}

defvar Kernel_CollectiveAttributes = (ins
  Kernel_PrimEnumAttr<"CollectiveKind">:$kind, Kernel_PrimEnumAttr<"RankReduction">:$reduction,
  DefaultValuedOptionalAttr<Prim_IntAttr, "0">:$root, DefaultValuedOptionalAttr<Prim_IntAttr, "0">:$ranks);
