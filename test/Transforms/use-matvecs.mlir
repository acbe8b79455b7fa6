// RUN: tcc-opt %s --tcc-use-matvecs | FileCheck %s

!x = !prim.tensor<[1, 128], bf16>
!w = !prim.tensor<[128, 128], bf16>

// CHECK-LABEL: func @layers_with_one_input_share_a_product(
// CHECK-SAME:    %[[X:[a-z0-9]+]]: {{[^%]*}}%[[Q:[a-z0-9]+]]: {{[^%]*}}%[[K:[a-z0-9]+]]:
// CHECK-NEXT:    %[[BOTH:[0-9]+]]:2 = prim.matvec %[[X]], %[[Q]], %[[K]]
// CHECK-NEXT:    return %[[BOTH]]#0, %[[BOTH]]#1
func.func @layers_with_one_input_share_a_product(%x: !x, %q: !w, %k: !w) -> (!x, !x) {
  %qt = prim.transpose %q {order = array<i64: 1, 0>} : (!w) -> !w
  %kt = prim.transpose %k {order = array<i64: 1, 0>} : (!w) -> !w
  %query = prim.matmul %x, %qt : (!x, !w) -> !x
  %key = prim.matmul %x, %kt : (!x, !w) -> !x
  return %query, %key : !x, !x
}

// CHECK-LABEL: func @many_rows_stay_a_matmul(
// CHECK-NOT:     prim.matvec
func.func @many_rows_stay_a_matmul(%x: !w, %w: !w) -> !w {
  %wt = prim.transpose %w {order = array<i64: 1, 0>} : (!w) -> !w
  %y = prim.matmul %x, %wt : (!w, !w) -> !w
  return %y : !w
}
