// RUN: tcc-opt %s | tcc-opt | FileCheck %s

!matrix = !prim.tensor<[4, 8], f32>
!column = !prim.tensor<[4, 1], f32>
!indices = !prim.tensor<[4], i64>

// CHECK-LABEL: func @sizes_are_normalized(
// CHECK-SAME:    !prim.tensor<["2*s{1,64,8} + 2", 6], bf16>
// CHECK-SAME:    !prim.tensor<[], bool>
func.func @sizes_are_normalized(%x: !prim.tensor<["(1 + s{1,64,8}) * 2", "2*3"], bf16>,
                                %scalar: !prim.tensor<[], bool>) {
  return
}

// CHECK-LABEL: func @each_form(
func.func @each_form(%x: !matrix, %i: !indices) {
  // CHECK: prim.constant(5.000000e-01 : f64) : !prim.tensor<[4, 8], f32>
  %half = prim.constant(0.5) : !matrix
  // CHECK: prim.fma %arg0, %{{.*}}, %arg0 : !prim.tensor<[4, 8], f32>
  %fma = prim.fma %x, %half, %x : !matrix
  // CHECK: prim.compare le %arg0, %{{.*}} -> !prim.tensor<[4, 8], bool>
  %mask = prim.compare le %x, %half : (!matrix, !matrix) -> !prim.tensor<[4, 8], bool>
  // CHECK: prim.reduce max %arg0 [1] {order = #kernel.order<vector_width = 4>}
  %max = prim.reduce max %x [1] {order = #kernel.order<vector_width = 4>} : (!matrix) -> !column
  // CHECK: prim.slice %arg0 {axis = 1 : i64, start = #prim.expr<"s{0,7,0}">, step = 1 : i64}
  %slice = prim.slice %x {axis = 1, start = #prim.expr<"s{0,7,0}">, step = 1} : (!matrix) -> !column
  // CHECK: prim.scatter %arg0, %arg1, %arg0 {add, axis = 0 : i64}
  %sums = prim.scatter %x, %i, %x {axis = 0, add} : (!matrix, !indices, !matrix) -> !matrix
  return
}
