// RUN: tcc-opt %s --tcc-pad-sizes --split-input-file --verify-diagnostics | FileCheck %s

!n = !prim.tensor<[], i64>
!u = !prim.tensor<["u0{0,8,2}"], i64>
// CHECK-LABEL: func @sum_skips_the_padding(
// CHECK-NOT:     u0
// CHECK:         %[[REAL:.*]] = prim.compare lt
// CHECK:         %[[MASKED:.*]] = prim.select %[[REAL]]
// CHECK:         prim.reduce sum %[[MASKED]] {{.*}}!prim.tensor<[8], i64>
// CHECK-NOT:     u0
// CHECK:         return
func.func @sum_skips_the_padding(%n: !n) -> !prim.tensor<[1], i64> {
  %size = prim.define_size %n {symbol = #prim.expr<"u0{0,8,2}">} : (!n) -> !n
  %range = prim.iota {axis = 0} : !u
  %sum = prim.reduce sum %range [0] : (!u) -> !prim.tensor<[1], i64>
  return %sum : !prim.tensor<[1], i64>
}

// -----

!n = !prim.tensor<[], i64>
!u = !prim.tensor<["u0{0,8,2}"], i64>
func.func @update(%n: !n) -> (!u {prim.port = #prim.port<update "x", of = buffer>}) {
  %size = prim.define_size %n {symbol = #prim.expr<"u0{0,8,2}">} : (!n) -> !n
  // expected-error @+1 {{only an output may have a size that depends on data}}
  %range = prim.iota {axis = 0} : !u
  return %range : !u
}

// -----

!n = !prim.tensor<[], i64>
!p = !prim.tensor<[], bool>
!sum = !prim.tensor<[1], i64>
!u = !prim.tensor<["u0{0,8,2}"], i64>
// CHECK-LABEL: func @in_a_loop(
// CHECK-NOT:     u0
// CHECK:         prim.reduce sum {{.*}}!prim.tensor<[8], i64>
// CHECK-NEXT:    prim.yield
func.func @in_a_loop(%first: !sum, %count: !n, %holds: !p) -> !sum {
  %last = prim.while(%first) with(%count, %holds) : (!sum, !n, !p) -> !sum {
  ^bb0(%old: !sum, %n: !n, %p: !p):
    prim.condition %p, %old : !p, !sum
  } do {
  ^bb0(%old: !sum, %n: !n, %p: !p):
    %size = prim.define_size %n {symbol = #prim.expr<"u0{0,8,2}">} : (!n) -> !n
    %range = prim.iota {axis = 0} : !u
    %sum = prim.reduce sum %range [0] : (!u) -> !sum
    prim.yield %sum : !sum
  }
  return %last : !sum
}
