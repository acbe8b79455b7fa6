// RUN: tcc-opt %s --split-input-file --tcc-differentiate --tcc-decompose --tcc-simplify --tcc-partition \
// RUN:   | FileCheck %s

// Forward saves the result that only backward reads. One call takes all the gradients, and that of
// the unused result is zero.
// CHECK-LABEL: module @custom_op
// CHECK:         %[[R:.*]]:2 = prim.custom "my::pair"
// CHECK-NEXT:    return %[[R]]#1, %[[R]]#0, %[[R]]#1
// CHECK:       func @backward
// CHECK-NEXT:    %[[ZERO:.*]] = prim.constant
// CHECK-NEXT:    %[[G:.*]]:2 = prim.custom "my::pair_backward"(%arg0, %arg1, %arg2, %[[ZERO]], %arg3, %arg4)
// CHECK-NEXT:    return %[[G]]#0, %[[G]]#1
!t = !prim.tensor<[64], f32>
module @custom_op {
  func.func @forward(%x: !t, %y: !t) -> !t {
    %r:2 = prim.custom "my::pair"(%x, %y) {names = ["x", "y"], values = [unit, unit], has_backward}
        : (!t, !t) -> (!t, !t)
    return %r#1 : !t
  }
}

// -----

// CHECK-LABEL: module @attention
// CHECK:         %[[O:.*]], %[[S:.*]] = prim.attention %arg0
// CHECK-NEXT:    return %[[O]], %[[O]], %[[S]]
// CHECK:       func @backward
// CHECK-NEXT:    %[[G:.*]]:3 = prim.attention_backward %arg0, %arg1, %arg2 output %arg3 statistics %arg4 gradient %arg5
// CHECK-NEXT:    return %[[G]]#0, %[[G]]#1, %[[G]]#2
!t = !prim.tensor<[1, 2, 16, 64], f16>
!rows = !prim.tensor<[1, 2, 16, 2], f32>
module @attention {
  func.func @forward(%q: !t, %k: !t, %v: !t) -> !t {
    %o, %s = prim.attention %q, %k, %v {scale = 1.0} : (!t, !t, !t) -> (!t, !rows)
    return %o : !t
  }
}

// -----

// CHECK-LABEL: module @output_is_recomputed_and_statistics_are_saved
// CHECK:         %[[O:.*]], %[[S:.*]] = prim.attention %arg0
// CHECK-NEXT:    return %[[O]], %[[S]] :
// CHECK:       func @backward
// CHECK-NEXT:    %[[AGAIN:.*]], %{{.*}} = prim.attention %arg0
// CHECK-NEXT:    prim.attention_backward %arg0, %arg1, %arg2 output %[[AGAIN]] statistics %arg3
!t = !prim.tensor<[1, 2, 16, 64], f16>
!rows = !prim.tensor<[1, 2, 16, 2], f32>
module @output_is_recomputed_and_statistics_are_saved attributes {prim.memory_price = 1000.0} {
  func.func @forward(%q: !t, %k: !t, %v: !t) -> !t {
    %o, %s = prim.attention %q, %k, %v {scale = 1.0} : (!t, !t, !t) -> (!t, !rows)
    return %o : !t
  }
}
