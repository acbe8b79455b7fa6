// RUN: tcc-opt %s --tcc-decompose | FileCheck %s

!t = !prim.tensor<[4, 8], f32>

// CHECK-LABEL: func @softmax_subtracts_the_maximum_and_rounds_once
// CHECK:         %[[MAX:.*]] = prim.reduce max %arg0 [1]
// CHECK-NEXT:    %[[WIDE:.*]] = prim.broadcast %[[MAX]]
// CHECK-NEXT:    %[[SHIFTED:.*]] = prim.sub %arg0, %[[WIDE]]
// CHECK-NEXT:    %[[EXP:.*]] = prim.exp %[[SHIFTED]]
// CHECK-NEXT:    prim.reduce sum %[[EXP]] [1]
// CHECK-NOT:     bf16
// CHECK:         %[[Y:.*]] = prim.convert
// CHECK-NEXT:    return %[[Y]]
func.func @softmax_subtracts_the_maximum_and_rounds_once(%x: !t) -> !prim.tensor<[4, 8], bf16> {
  %y = prim.softmax %x {axis = 1} : (!t) -> !prim.tensor<[4, 8], bf16>
  return %y : !prim.tensor<[4, 8], bf16>
}

// CHECK-LABEL: func @variance_is_taken_around_the_mean
// CHECK:         prim.reduce sum %arg0 [1]
// CHECK:         %[[DEVIATION:.*]] = prim.sub %arg0,
// CHECK-NEXT:    %[[SQUARE:.*]] = prim.mul %[[DEVIATION]], %[[DEVIATION]]
// CHECK-NEXT:    prim.reduce sum %[[SQUARE]] [1]
func.func @variance_is_taken_around_the_mean(%x: !t) -> !t {
  %y = prim.normalize %x {axes = array<i64: 1>, epsilon = 1.0e-5, centered} : (!t) -> !t
  return %y : !t
}

// CHECK-LABEL: func @detach_goes
// CHECK-NEXT:    return %arg0
func.func @detach_goes(%x: !t) -> !t {
  %y = prim.detach %x : !t
  return %y : !t
}

!few = !prim.tensor<[8192], i64>
!many = !prim.tensor<[8193], i64>

// CHECK-LABEL: func @short_scatter_sorts_by_counting
// CHECK:         prim.search
// CHECK-NOT:     prim.search
// CHECK:         prim.segment_sum
func.func @short_scatter_sorts_by_counting(%x: !few, %i: !few) -> !few {
  %y = prim.scatter %x, %i, %x {axis = 0, add} : (!few, !few, !few) -> !few
  return %y : !few
}

// The indices are below 8193, so 14 bits of each are sorted. The search finds the segments.
// CHECK-LABEL:   func @long_scatter_sorts_by_radix
// CHECK:           prim.sort {{.*}} {bits = 14 : i64, least = 0 : i64}
// CHECK:           prim.search
// CHECK:           prim.segment_sum
func.func @long_scatter_sorts_by_radix(%x: !many, %i: !many) -> !many {
  %y = prim.scatter %x, %i, %x {axis = 0, add} : (!many, !many, !many) -> !many
  return %y : !many
}
