// RUN: split-file %s %t
// DEFINE: %{once} = --tcc-functionalize --tcc-differentiate=create-graph
// RUN: tcc-opt %t/lgamma.mlir %{once} --tcc-differentiate=create-graph -o %t/twice.mlir --mlir-print-debuginfo
// RUN: %{exits} 1 tcc-opt %t/twice.mlir --tcc-differentiate | FileCheck %s --check-prefix=THIRD
// RUN: tcc-opt %t/kept.mlir %{once} | FileCheck %s --check-prefix=KEPT
// RUN: %{exits} 1 tcc-opt %t/kept.mlir %{once} --tcc-differentiate | FileCheck %s --check-prefix=SECOND
// RUN: %{exits} 1 tcc-opt %t/escapes.mlir --tcc-functionalize | FileCheck %s --check-prefix=ESCAPES

// THIRD: lgamma.mlir:3:{{.*}}tcc has only the first two derivatives of this function

// KEPT:      %[[Y:.*]] = prim.floor
// KEPT-NEXT: prim.custom_vjp(%arg0) with(%[[Y]])
// KEPT:      } backward {
// KEPT:        prim.neg

// SECOND: a backward that was recorded in the file has no derivative of its own

// ESCAPES: a result depends on tcc::incoming_gradient, which has a value only in backward

//--- lgamma.mlir
!x = !aten.tensor<[4], f32>
func.func @forward(%x: !x) -> !x {
  %y = aten.call "aten::lgamma"(%x) : (!x) -> !x
  return %y : !x
}

//--- kept.mlir
!x = !aten.tensor<[4], f32>
func.func @forward(%x: !x) -> !x {
  %y = aten.call "aten::floor"(%x) : (!x) -> !x
  %g = aten.call "tcc::incoming_gradient"(%y, [%x]) : (!x, !x) -> !x
  %gx = aten.call "aten::neg"(%g) : (!x) -> !x
  %z = aten.call "tcc::with_backward"([%y], [%g], [%x], [%gx]) : (!x, !x, !x, !x) -> !x
  return %z : !x
}

//--- escapes.mlir
!x = !aten.tensor<[4], f32>
func.func @forward(%x: !x) -> !x {
  %g = aten.call "tcc::incoming_gradient"(%x, [%x]) : (!x, !x) -> !x
  return %g : !x
}
