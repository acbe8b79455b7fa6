// RUN: tcc-opt %s --split-input-file --tcc-order-reductions | FileCheck %s

// CHECK-LABEL: func @lanes_divide_the_contiguous_size
// CHECK-NEXT:    prim.reduce sum %arg0 [1] {order = #kernel.order<vector_width = 2>}
// CHECK-NEXT:    prim.reduce sum %arg0 [0] {order = #kernel.order<vector_width = 2>}
!t = !prim.tensor<[8, 6], f32>
func.func @lanes_divide_the_contiguous_size(%x: !t) -> (!prim.tensor<[8, 1], f32>, !prim.tensor<[1, 6], f32>) {
  %rows = prim.reduce sum %x [1] : (!t) -> !prim.tensor<[8, 1], f32>
  %columns = prim.reduce sum %x [0] : (!t) -> !prim.tensor<[1, 6], f32>
  return %rows, %columns : !prim.tensor<[8, 1], f32>, !prim.tensor<[1, 6], f32>
}

// -----

// CHECK-LABEL: func @half_precision_takes_eight_lanes
// CHECK:         prim.reduce sum %{{.*}} [0] {order = #kernel.order<vector_width = 8>}
!t = !prim.tensor<[64], f32>
func.func @half_precision_takes_eight_lanes(%x: !prim.tensor<[64], bf16>) -> !prim.tensor<[1], f32> {
  %wide = prim.convert %x : (!prim.tensor<[64], bf16>) -> !t
  %y = prim.reduce sum %wide [0] : (!t) -> !prim.tensor<[1], f32>
  return %y : !prim.tensor<[1], f32>
}

// -----

// CHECK-LABEL: func @axes_apart_go_in_turn
// CHECK-NEXT:    %[[INNER:.*]] = prim.reduce sum %arg0 [2]
// CHECK-NEXT:    prim.reduce sum %[[INNER]] [0]
!t = !prim.tensor<[3, 5, 7], f32>
func.func @axes_apart_go_in_turn(%x: !t) -> !prim.tensor<[1, 5, 1], f32> {
  %y = prim.reduce sum %x [0, 2] : (!t) -> !prim.tensor<[1, 5, 1], f32>
  return %y : !prim.tensor<[1, 5, 1], f32>
}

// -----

// CHECK-LABEL: func @long_row_is_padded_with_the_identity_and_split
// CHECK:         prim.constant(0xFFF0000000000000 : f64) : !prim.tensor<[1, 61, 1], f32>
// CHECK:         %[[PARTS:.*]] = prim.reduce max {{.*}} (!prim.tensor<[1, 64, 16385, 1], f32>)
// CHECK-NEXT:    prim.reduce max %[[PARTS]] [1]
!t = !prim.tensor<[1048579], f32>
func.func @long_row_is_padded_with_the_identity_and_split(%x: !t) -> !prim.tensor<[1], f32> {
  %y = prim.reduce max %x [0] : (!t) -> !prim.tensor<[1], f32>
  return %y : !prim.tensor<[1], f32>
}

// -----

// CHECK-LABEL: func @many_rows_fill_the_gpu_unsplit
// CHECK-NEXT:    prim.reduce sum %arg0 [1]
// CHECK-NEXT:    return
!t = !prim.tensor<[512, 1048576], f32>
func.func @many_rows_fill_the_gpu_unsplit(%x: !t) -> !prim.tensor<[512, 1], f32> {
  %y = prim.reduce sum %x [1] : (!t) -> !prim.tensor<[512, 1], f32>
  return %y : !prim.tensor<[512, 1], f32>
}

// -----

// CHECK-LABEL: func @long_scan_goes_in_pieces
// CHECK:         prim.cumulative sum {{.*}} -> !prim.tensor<[1, 8, 1024, 1], f32>
// CHECK:         prim.cumulative sum {{.*}} -> !prim.tensor<[1, 8, 1, 1], f32>
!t = !prim.tensor<[8192], f32>
func.func @long_scan_goes_in_pieces(%x: !t) -> !t {
  %y = prim.cumulative sum %x {axis = 0} : (!t) -> !t
  return %y : !t
}

// -----

// CHECK-LABEL: func @columns_of_reduced_rows_go_in_row_tiles
// CHECK:         %[[TILES:.*]] = prim.reduce sum %arg0 [0] {order = #kernel.order<vector_width = 4>, row_tile = 32 : i64} {{.*}} -> !prim.tensor<[256, 768], f32>
// CHECK-NEXT:    prim.reduce sum %[[TILES]] [0] {order = #kernel.order<vector_width = 4>}
!t = !prim.tensor<[8191, 768], f32>
func.func @columns_of_reduced_rows_go_in_row_tiles(%x: !t) -> (!prim.tensor<[8191, 1], f32>, !prim.tensor<[1, 768], f32>) {
  %rows = prim.reduce sum %x [1] : (!t) -> !prim.tensor<[8191, 1], f32>
  %columns = prim.reduce sum %x [0] : (!t) -> !prim.tensor<[1, 768], f32>
  return %rows, %columns : !prim.tensor<[8191, 1], f32>, !prim.tensor<[1, 768], f32>
}

// -----

// CHECK-LABEL: func @long_odd_rows_keep_their_lanes
// CHECK:         prim.reduce sum %arg0 [1] {order = #kernel.order<vector_width = 4, peeled = true>}
// CHECK:         prim.reduce sum %{{.*}} [1] {order = #kernel.order<vector_width = 4>} :
!dense = !prim.tensor<[8, 2001], f32>
!padded = !prim.tensor<[8, 2048], f32>
!cut = !prim.tensor<[8, 2003], f32>
!sums = !prim.tensor<[8, 1], f32>
func.func @long_odd_rows_keep_their_lanes(%x: !dense, %y: !padded) -> (!sums, !sums) {
  %a = prim.reduce sum %x [1] : (!dense) -> !sums
  %cut = prim.slice %y {axis = 1, start = #prim.expr<0>, step = 1} : (!padded) -> !cut
  %b = prim.reduce sum %cut [1] : (!cut) -> !sums
  return %a, %b : !sums, !sums
}
