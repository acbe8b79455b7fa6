// RUN: tcc-opt %s --split-input-file --verify-diagnostics

!matrix = !prim.tensor<[4, 8], f32>
!column = !prim.tensor<[4, 1], f32>
func.func @unsorted_axes(%x: !matrix) {
  // expected-error @+1 {{the axes must be in increasing order}}
  %y = prim.reduce sum %x [1, 0] : (!matrix) -> !column
  return
}

// -----

!matrix = !prim.tensor<[4, 8], f32>
func.func @no_axes(%x: !matrix) {
  // expected-error @+1 {{expected at least one axis}}
  %y = prim.reduce sum %x [] : (!matrix) -> !matrix
  return
}

// -----

!half = !prim.tensor<[4, 8], bf16>
func.func @narrow_sum(%x: !half) {
  // expected-error @+1 {{cannot accumulate in bf16}}
  %y = prim.cumulative sum %x {axis = 0} : (!half) -> !half
  return
}

// -----

!matrix = !prim.tensor<[4, 8], f32>
!column = !prim.tensor<[4, 1], f32>
func.func @lanes(%x: !matrix) {
  // expected-error @+1 {{1, 2, 4 or 8 neighbouring elements}}
  %y = prim.reduce sum %x [1] {order = #kernel.order<vector_width = 3>} : (!matrix) -> !column
  return
}

// -----

!matrix = !prim.tensor<[4, 8], f32>
func.func @inner_sizes(%x: !matrix) {
  // expected-error @+1 {{expected the right operand to be f32[8, 8], not f32[4, 8]}}
  %y = prim.matmul %x, %x : (!matrix, !matrix) -> !matrix
  return
}

// -----

!matrix = !prim.tensor<[4, 8], f32>
!half = !prim.tensor<[4, 8], bf16>
func.func @product_type(%x: !matrix, %w: !prim.tensor<[8, 8], f32>) {
  // expected-error @+1 {{a matmul of f32 cannot be bf16}}
  %y = prim.matmul %x, %w : (!matrix, !prim.tensor<[8, 8], f32>) -> !half
  return
}

// -----

!matrix = !prim.tensor<[4, 8], f32>
!column = !prim.tensor<[4, 1], f32>
!indices = !prim.tensor<[4], i64>
func.func @targets(%x: !matrix, %t: !indices) {
  // expected-error @+1 {{expected the targets to be i64[4, 1]}}
  %y = prim.cross_entropy %x, %t {axis = 1, smoothing = 0.0} : (!matrix, !indices) -> !column
  return
}
