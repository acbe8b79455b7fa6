// Views of the operands, and the bias, go into the library call.
// RUN: tcc-opt %s --tcc-fuse | FileCheck %s --implicit-check-not=kernel.launch

// CHECK-LABEL: func @transposed_slice_and_bias
// CHECK-NEXT:    plan.matmul %arg0, %arg1, %arg2 sizes<[1, 4, 6, 8]> lhs<[0, 8, 0]> rhs<[16, 24, 0]>
// CHECK-SAME:      flops<384> bytes<440> {fallback = @[[FILL:.*]], rhs_transposed}
!x = !prim.tensor<[4, 8], f32>
!packed = !prim.tensor<[6, 24], f32>
!weight = !prim.tensor<[6, 8], f32>
!transposed = !prim.tensor<[8, 6], f32>
!bias = !prim.tensor<[6], f32>
!y = !prim.tensor<[4, 6], f32>
func.func @transposed_slice_and_bias(%x: !x, %packed: !packed, %bias: !bias) -> !y {
  %w = prim.slice %packed {axis = 1, start = #prim.expr<16>, step = 1} : (!packed) -> !weight
  %t = prim.transpose %w {order = array<i64: 1, 0>} : (!weight) -> !transposed
  %y = prim.matmul %x, %t, %bias : (!x, !transposed, !bias) -> !y
  return %y : !y
}

// CHECK-LABEL: func @repeated_matrix_has_no_batch_stride
// CHECK-NEXT:    plan.matmul %arg0, %arg1 sizes<[3, 4, 4, 4]> lhs<[0, 4, 0]> rhs<[0, 4, 16]>
!one = !prim.tensor<[1, 4, 4], f32>
!batch = !prim.tensor<[3, 4, 4], f32>
func.func @repeated_matrix_has_no_batch_stride(%a: !one, %b: !batch) -> !batch {
  %repeated = prim.broadcast %a : (!one) -> !batch
  %y = prim.matmul %repeated, %b : (!batch, !batch) -> !batch
  return %y : !batch
}

// CHECK: kernel.func @[[FILL]]
// CHECK:   kernel.load %arg0 <"i mod 6">
