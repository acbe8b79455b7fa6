// RUN: tcc-opt %s --tcc-pad-sizes --split-input-file --verify-diagnostics | FileCheck %s

!n = !prim.tensor<[], i64>
!u = !prim.tensor<["u0{0,8,2}"], i64>
// CHECK-LABEL: func @sum_skips_the_padding(
// CHECK-NOT:     u0
// CHECK:         %[[REAL:.*]] = prim.compare lt
// CHECK:         %[[MASKED:.*]] = prim.select %[[REAL]]
// CHECK:         prim.reduce sum %[[MASKED]] {{.*}}!prim.tensor<[8], i64>
// CHECK-NOT:     u0
func.func @sum_skips_the_padding(%n: !n) -> (!prim.tensor<[1], i64>, !n) {
  %size = prim.define_size %n {symbol = #prim.expr<"u0{0,8,2}">} : (!n) -> !n
  %range = prim.iota {axis = 0} : !u
  %sum = prim.reduce sum %range [0] : (!u) -> !prim.tensor<[1], i64>
  return %sum, %size : !prim.tensor<[1], i64>, !n
}

// -----

!n = !prim.tensor<[], i64>
!u = !prim.tensor<["u0{0,8,2}"], i64>
func.func private @body_of_a_loop(%n: !n) -> (!u, !n) {
  %size = prim.define_size %n {symbol = #prim.expr<"u0{0,8,2}">} : (!n) -> !n
  // expected-error @+1 {{a loop cannot carry a tensor whose size depends on data}}
  %range = prim.iota {axis = 0} : !u
  return %range, %size : !u, !n
}
