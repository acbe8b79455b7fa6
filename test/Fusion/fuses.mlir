// RUN: tcc-opt %s --split-input-file --tcc-decompose --tcc-order-reductions --tcc-fuse \
// RUN:   | FileCheck %s --implicit-check-not=kernel.launch

// CHECK-LABEL: func @views_become_index_maps
// CHECK:         kernel.launch
// CHECK:         kernel.space loop <[4]>
// CHECK-NEXT:      kernel.load %arg0 <"-2*i + 6">
// CHECK-NEXT:      math.exp
// CHECK-NEXT:      kernel.store
!whole = !prim.tensor<[8], f32>
!part = !prim.tensor<[4], f32>
func.func @views_become_index_maps(%x: !whole) -> !part {
  %e = prim.exp %x : !whole
  %r = prim.reverse %e {axis = 0} : (!whole) -> !whole
  %y = prim.slice %r {axis = 0, start = #prim.expr<1>, step = 2} : (!whole) -> !part
  return %y : !part
}

// -----

// CHECK-LABEL: func @softmax_reads_and_writes_once
// CHECK:         kernel.launch
// CHECK:       kernel.func @row_0 inputs 1 bytes<4096>
// CHECK:         kernel.reduce max
// CHECK:         kernel.reduce sum
!t = !prim.tensor<[8, 64], f32>
func.func @softmax_reads_and_writes_once(%x: !t) -> !t {
  %y = prim.softmax %x {axis = 1} : (!t) -> !t
  return %y : !t
}

// -----

// CHECK-LABEL: func @readers_of_one_buffer_share_a_kernel
// CHECK:         %{{.*}}:2 = kernel.launch
!t = !prim.tensor<[64], f32>
func.func @readers_of_one_buffer_share_a_kernel(%x: !t) -> (!t, !t) {
  %a = prim.sin %x : !t
  %b = prim.cos %x : !t
  return %a, %b : !t, !t
}

// -----

// CHECK-LABEL: func @fused_half_precision_ops_each_round
// CHECK:         kernel.launch
// CHECK:         arith.mulf {{.*}} : f32
// CHECK-NEXT:    arith.truncf {{.*}} to bf16
// CHECK:         arith.addf {{.*}} : f32
// CHECK-NEXT:    arith.truncf {{.*}} to bf16
!t = !prim.tensor<[64], bf16>
func.func @fused_half_precision_ops_each_round(%x: !t) -> !t {
  %square = prim.mul %x, %x : !t
  %y = prim.add %square, %x : !t
  return %y : !t
}

// -----

// CHECK-LABEL: func @small_second_reduction_is_a_tail
// CHECK:         kernel.launch
// CHECK:         kernel.space row <[100, 64]>
// CHECK:           kernel.store %{{.*}}, %[[PARTS:arg[0-9]]] <"o">
// CHECK:         kernel.space row <[1, 100]>
// CHECK-NEXT:      kernel.load %[[PARTS]] <"r">
!t = !prim.tensor<[100, 64], f32>
!column = !prim.tensor<[100, 1], f32>
func.func @small_second_reduction_is_a_tail(%x: !t) -> !prim.tensor<[1, 1], f32> {
  %rows = prim.reduce max %x [1] : (!t) -> !column
  %y = prim.reduce sum %rows [0] : (!column) -> !prim.tensor<[1, 1], f32>
  return %y : !prim.tensor<[1, 1], f32>
}

// -----

// CHECK-LABEL: func @transposed_read_is_tiled
// CHECK:         kernel.launch
// CHECK:         kernel.space transpose <[1, 70, 1, 40]>
// CHECK-NEXT:      kernel.load %arg0 <"a + 70*c">
!from = !prim.tensor<[40, 70], f32>
!to = !prim.tensor<[70, 40], f32>
func.func @transposed_read_is_tiled(%x: !from) -> !to {
  %y = prim.transpose %x {order = array<i64: 1, 0>} : (!from) -> !to
  return %y : !to
}

// -----

// Nothing waits for the maximum, so the row is read once.
// CHECK-LABEL: func @long_cross_entropy_is_one_pass
// CHECK:         kernel.launch
// CHECK:         %[[X:.*]] = kernel.load %arg0
// CHECK-DAG:     kernel.reduce max %[[X]]
// CHECK-DAG:     kernel.reduce exp_sum %[[X]]
// CHECK-DAG:     %[[PICKED:.*]] = arith.select %{{.*}}, %[[X]],
// CHECK-DAG:     kernel.reduce sum %[[PICKED]]
!t = !prim.tensor<[8, 50257], f32>
!targets = !prim.tensor<[8, 1], i64>
func.func @long_cross_entropy_is_one_pass(%x: !t, %k: !targets) -> !prim.tensor<[8, 1], f32> {
  %y = prim.cross_entropy %x, %k {axis = 1, smoothing = 0.0} : (!t, !targets) -> !prim.tensor<[8, 1], f32>
  return %y : !prim.tensor<[8, 1], f32>
}
