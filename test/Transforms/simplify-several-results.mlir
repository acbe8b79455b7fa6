// RUN: tcc-opt %s --tcc-simplify | FileCheck %s

!t = !prim.tensor<[1, 2, 5, 8], f16>
!rows = !prim.tensor<[1, 2, 5, 2], f32>
!empty = !prim.tensor<[0], f16>

// CHECK-LABEL: func @equal_ops_merge_whichever_results_are_used
// CHECK-NEXT:    %[[O:.*]], %[[S:.*]] = prim.attention
// CHECK-NEXT:    return %[[O]], %[[S]]
func.func @equal_ops_merge_whichever_results_are_used(%x: !t) -> (!t, !rows) {
  %a:2 = prim.attention %x, %x, %x {scale = 1.0} : (!t, !t, !t) -> (!t, !rows)
  %b:2 = prim.attention %x, %x, %x {scale = 1.0} : (!t, !t, !t) -> (!t, !rows)
  return %a#0, %b#1 : !t, !rows
}

// CHECK-LABEL: func @custom_calls_stay_apart_unless_unused
// CHECK-NEXT:    %[[A:.*]]:2 = prim.custom
// CHECK-NEXT:    %[[B:.*]]:2 = prim.custom
// CHECK-NEXT:    return %[[A]]#0, %[[B]]#1
func.func @custom_calls_stay_apart_unless_unused(%x: !t) -> (!t, !t) {
  %a:2 = prim.custom "my::noise"(%x) {names = ["x"], values = [unit]} : (!t) -> (!t, !t)
  %b:2 = prim.custom "my::noise"(%x) {names = ["x"], values = [unit]} : (!t) -> (!t, !t)
  %c:2 = prim.custom "my::noise"(%x) {names = ["x"], values = [unit]} : (!t) -> (!t, !t)
  return %a#0, %b#1 : !t, !t
}

// CHECK-LABEL: func @an_empty_result_is_a_constant
// CHECK-NEXT:    %[[EMPTY:.*]] = prim.constant
// CHECK-NEXT:    %[[A:.*]]:2 = prim.custom
// CHECK-NEXT:    return %[[EMPTY]], %[[A]]#1
func.func @an_empty_result_is_a_constant(%x: !t) -> (!empty, !t) {
  %a:2 = prim.custom "my::split"(%x) {names = ["x"], values = [unit]} : (!t) -> (!empty, !t)
  return %a#0, %a#1 : !empty, !t
}
