// RUN: tcc-opt %s --tcc-functionalize | FileCheck %s

!x = !aten.tensor<[2, 3], f32>
!t = !aten.tensor<[3, 2], f32, strides [1, 3]>
!row = !aten.tensor<[3], f32>

// The write goes back through the transpose, and the older view sees it.
// CHECK:      func.func @forward(%[[X:[^:]*]]:
// CHECK-SAME:   <update "arg0">
// CHECK:      %[[T:.*]] = prim.transpose %[[X]]
// CHECK:      %[[NEGATED:.*]] = prim.neg %[[T]]
// CHECK:      %[[NEW:.*]] = prim.transpose %[[NEGATED]]
// CHECK:      %[[SLICE:.*]] = prim.slice %[[NEW]]
// CHECK:      %[[ROW:.*]] = prim.reshape %[[SLICE]]
// CHECK:      return %[[ROW]], %[[NEW]]
func.func @forward(%x: !x) -> !row {
  %row = aten.call "aten::select.int"(%x, 0, 0) : (!x) -> !row
  %t = aten.call "aten::t"(%x) : (!x) -> !t
  aten.call "aten::neg_"(%t) : (!t) -> !t
  return %row : !row
}
