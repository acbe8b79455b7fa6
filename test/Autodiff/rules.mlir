// RUN: tcc-opt %s --split-input-file --tcc-differentiate | FileCheck %s

// The slope is written over the result, so that backward need not keep the operand.
// CHECK-LABEL: module @exponential
// CHECK:         %[[Y:.*]] = prim.exp %arg0
// CHECK-NEXT:    %[[G:.*]] = prim.mul %arg1, %[[Y]]
// CHECK-NEXT:    return %[[Y]], %[[G]]
!t = !prim.tensor<[4], f32>
module @exponential {
  func.func @forward(%x: !t) -> !t {
    %y = prim.exp %x : !t
    return %y : !t
  }
}

// -----

// CHECK-LABEL: module @two_uses_add_up
// CHECK:         %[[NEGATED:.*]] = prim.neg %arg1
// CHECK-NEXT:    %[[G:.*]] = prim.add %arg1, %[[NEGATED]]
// CHECK-NEXT:    return %{{.*}}, %[[G]]
!t = !prim.tensor<[4], f32>
module @two_uses_add_up {
  func.func @forward(%x: !t) -> !t {
    %y = prim.sub %x, %x : !t
    return %y : !t
  }
}

// -----

// CHECK-LABEL: module @half_broadcast_sums_in_f32
// CHECK:         %[[WIDE:.*]] = prim.convert %arg1
// CHECK-NEXT:    %[[SUM:.*]] = prim.reduce sum %[[WIDE]] [1] {{.*}} -> !prim.tensor<[4, 1], f32>
// CHECK-NEXT:    prim.convert %[[SUM]] {{.*}} -> !prim.tensor<[4, 1], bf16>
!column = !prim.tensor<[4, 1], bf16>
!matrix = !prim.tensor<[4, 8], bf16>
module @half_broadcast_sums_in_f32 {
  func.func @forward(%x: !column) -> !matrix {
    %y = prim.broadcast %x : (!column) -> !matrix
    return %y : !matrix
  }
}

// -----

// CHECK-LABEL: module @slice
// CHECK:         prim.pad %arg1 {axis = 0 : i64, start = #prim.expr<1>, step = 3 : i64}
!whole = !prim.tensor<[8], f32>
!part = !prim.tensor<[3], f32>
module @slice {
  func.func @forward(%x: !whole) -> !part {
    %y = prim.slice %x {axis = 0, start = #prim.expr<1>, step = 3} : (!whole) -> !part
    return %y : !part
  }
}

// -----

// CHECK-LABEL: module @gather
// CHECK:         %[[ZERO:.*]] = prim.constant(0.0
// CHECK-NEXT:    prim.scatter %[[ZERO]], %arg1, %arg2 {add, axis = 0 : i64}
!t = !prim.tensor<[4], f32>
!indices = !prim.tensor<[4], i64>
module @gather {
  func.func @forward(%x: !t, %i: !indices) -> !t {
    %y = prim.gather %x, %i {axis = 0} : (!t, !indices) -> !t
    return %y : !t
  }
}

// -----

// CHECK-LABEL: module @frozen_weight_costs_no_product
// CHECK:         prim.matmul %arg0, %arg1
// CHECK-NEXT:    %[[W:.*]] = prim.transpose %arg1
// CHECK-NEXT:    %[[G:.*]] = prim.matmul %arg2, %[[W]]
// CHECK-NEXT:    return %{{[0-9]+}}, %[[G]] :
!t = !prim.tensor<[4, 4], f32>
module @frozen_weight_costs_no_product {
  func.func @forward(%x: !t, %w: !t {prim.port = #prim.port<parameter "w">}) -> !t {
    %y = prim.matmul %x, %w : (!t, !t) -> !t
    return %y : !t
  }
}
