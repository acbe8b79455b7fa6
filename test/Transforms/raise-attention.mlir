// RUN: tcc-opt %s --tcc-raise-attention | FileCheck %s

!x = !prim.tensor<[3, 32, 16], bf16>
!keys = !prim.tensor<[3, 16, 32], bf16>
!scores = !prim.tensor<[3, 32, 32], f32>
!weights = !prim.tensor<[3, 32, 32], bf16>
!flags = !prim.tensor<[3, 32, 32], bool>
!state = !prim.tensor<[2], i64>

// CHECK-LABEL: func @scales_and_dropout
// CHECK-NOT:     {{prim.matmul|prim.random}}
// CHECK:         prim.attention{{.*}} state {{.*}}dropout = 2.500000e-01 : f64, scale = 1.250000e-01 : f64, sums_weights
// CHECK-NOT:     prim.matmul
func.func @scales_and_dropout(%q: !x, %k: !keys, %v: !x, %state: !state) -> !x {
  %half = prim.constant(0.5) : !x
  %halved = prim.mul %half, %q : !x
  %product = prim.matmul %halved, %k : (!x, !keys) -> !scores
  %four = prim.constant(4.0) : !scores
  %scores = prim.div %product, %four : !scores
  %weights = prim.softmax %scores {axis = 2} : (!scores) -> !scores
  %random = prim.random %state {draw = 0} : (!state) -> !scores
  %chance = prim.constant(0.75) : !scores
  %kept = prim.compare lt %random, %chance : (!scores, !scores) -> !flags
  %boost = prim.constant(1.3333333730697632) : !scores
  %zero = prim.constant(0.0) : !scores
  %factor = prim.select %kept, %boost, %zero : (!flags, !scores, !scores) -> !scores
  %dropped = prim.mul %weights, %factor : !scores
  %narrow = prim.convert %dropped : (!scores) -> !weights
  %y = prim.matmul %narrow, %v : (!weights, !x) -> !x
  return %y : !x
}

// CHECK-LABEL: func @transposed_weights_are_not_attention
// CHECK-NOT:     prim.attention
func.func @transposed_weights_are_not_attention(%q: !x, %k: !keys, %v: !x) -> !x {
  %scores = prim.matmul %q, %k : (!x, !keys) -> !scores
  %weights = prim.softmax %scores {axis = 2} : (!scores) -> !weights
  %swapped = prim.transpose %weights {order = array<i64: 0, 2, 1>} : (!weights) -> !weights
  %y = prim.matmul %swapped, %v : (!weights, !x) -> !x
  return %y : !x
}

!wide = !prim.tensor<[3, 32, 16], f32>

// CHECK-LABEL: func @a_result_in_f32_keeps_its_precision
// CHECK-NOT:     prim.attention
func.func @a_result_in_f32_keeps_its_precision(%q: !x, %k: !keys, %v: !x) -> !wide {
  %scores = prim.matmul %q, %k : (!x, !keys) -> !scores
  %weights = prim.softmax %scores {axis = 2} : (!scores) -> !scores
  %values = prim.convert %v : (!x) -> !wide
  %y = prim.matmul %weights, %values : (!scores, !wide) -> !wide
  return %y : !wide
}
