#ifndef TCC_PRIM_BASE
#define TCC_PRIM_BASE

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"

def Prim_Dialect : Dialect {
  let name = "prim";
  let cppNamespace = "::tcc::prim";
  let summary = "Pure tensor operations, each with its type rule and its derivative";
  let dependentDialects = ["::mlir::func::FuncDialect"];
  let useDefaultTypePrinterParser = 1;
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
}

def Prim_Tensor : TypeDef<Prim_Dialect, "Tensor"> {
  let mnemonic = "tensor";
  let summary = "tensor";
  let description = [{
    Sizes and an element type, as in `!prim.tensor<[4, "2*s0{1,64,8}"], f32>`. A value has no
    strides: whatever reaches memory is dense and row-major.
  }];
  let parameters = (ins ArrayRefParameter<"::tcc::Expr">:$sizes, "::tcc::DType":$dtype);
  let storageClass = "TensorTypeStorage";
  let genStorageClass = 0;
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    int64_t getRank() const { return static_cast<int64_t>(getSizes().size()); }
    Expr getNumElements() const { return product(getSizes()); }
    Expr getNumBytes() const { return getNumElements() * byteWidth(getDtype()); }
    TensorType with(ShapeRef sizes) const { return get(getContext(), sizes, getDtype()); }
    TensorType with(DType dtype) const { return get(getContext(), getSizes(), dtype); }
  }];
}

def Prim_ExprAttr : AttrDef<Prim_Dialect, "Expr"> {
  let mnemonic = "expr";
  let summary = "size or index expression";
  let parameters = (ins "::tcc::Expr":$value);
  let hasCustomAssemblyFormat = 1;
  let returnType = "::tcc::Expr";
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall = "::tcc::prim::ExprAttr::get($_builder.getContext(), $0)";
}

def Prim_ExprsAttr : AttrDef<Prim_Dialect, "Exprs"> {
  let mnemonic = "exprs";
  let summary = "list of size or index expressions";
  let parameters = (ins ArrayRefParameter<"::tcc::Expr">:$values);
  let storageClass = "ExprsAttrStorage";
  let genStorageClass = 0;
  let hasCustomAssemblyFormat = 1;
  let returnType = "::llvm::ArrayRef<::tcc::Expr>";
  let convertFromStorage = "$_self.getValues()";
  let constBuilderCall = "::tcc::prim::ExprsAttr::get($_builder.getContext(), $0)";
}

// An axis or a count, which C++ sees as signed.
def Prim_IntAttr : TypedSignlessIntegerAttrBase<I64, "int64_t", "64-bit integer"> {
  let convertFromStorage = "$_self.getInt()";
}

#endif
