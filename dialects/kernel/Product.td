// What kernel.matmul and plan.matmul say alike. The first of them explains it.
include "prim/PrimBase.td"

defvar Kernel_ProductAttributes = (ins
  Prim_ExprsAttr:$sizes, Prim_ExprsAttr:$lhs_layout, Prim_ExprsAttr:$rhs_layout,
  UnitAttr:$lhs_transposed, UnitAttr:$rhs_transposed, OptionalAttr<Prim_ExprAttr>:$result_stride,
  OptionalAttr<Prim_IntAttr>:$split, UnitAttr:$accumulates, UnitAttr:$gelu, UnitAttr:$sums_rhs,
  OptionalAttr<FlatSymbolRefAttr>:$fallback, OptionalAttr<FlatSymbolRefAttr>:$finish);
