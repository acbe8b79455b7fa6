// RUN: tcc-opt %s --split-input-file --verify-diagnostics

!matrix = !prim.tensor<[4, 8], f32>
!column = !prim.tensor<[4, 1], f32>
func.func @broadcast(%x: !matrix) {
  // expected-error @+1 {{f32[4, 8] does not broadcast to [4, 1]}}
  %y = prim.broadcast %x : (!matrix) -> !column
  return
}

// -----

!matrix = !prim.tensor<[4, 8], f32>
!column = !prim.tensor<[4, 1], f32>
func.func @reshape(%x: !matrix) {
  // expected-error @+1 {{cannot reshape f32[4, 8] to [4, 1]}}
  %y = prim.reshape %x : (!matrix) -> !column
  return
}

// -----

!matrix = !prim.tensor<[4, 8], f32>
func.func @transpose(%x: !matrix) {
  // expected-error @+1 {{the order is not a permutation}}
  %y = prim.transpose %x {order = array<i64: 1, 1>} : (!matrix) -> !matrix
  return
}

// -----

!matrix = !prim.tensor<[4, 8], f32>
!column = !prim.tensor<[4, 1], f32>
func.func @slice(%x: !matrix) {
  // expected-error @+1 {{elements 8 to 8 are not within axis 1}}
  %y = prim.slice %x {axis = 1, start = #prim.expr<8>, step = 1} : (!matrix) -> !column
  return
}

// -----

!matrix = !prim.tensor<[4, 8], f32>
!column = !prim.tensor<[4, 1], f32>
func.func @spread(%x: !column) {
  // expected-error @+1 {{the step must be positive, not 0}}
  %y = prim.pad %x {axis = 1, start = #prim.expr<0>, step = 0} : (!column) -> !matrix
  return
}

// -----

!matrix = !prim.tensor<[4, 8], f32>
func.func @reverse(%x: !matrix) {
  // expected-error @+1 {{f32[4, 8] has no axis -1}}
  %y = prim.reverse %x {axis = -1} : (!matrix) -> !matrix
  return
}

// -----

!matrix = !prim.tensor<[4, 8], f32>
!column = !prim.tensor<[4, 1], f32>
func.func @concat(%x: !matrix, %z: !column) {
  // expected-error @+1 {{expected this part to be f32[4, 8], not f32[4, 1]}}
  %y = prim.concat %x, %z {axis = 0} : (!matrix, !column) -> !matrix
  return
}

// -----

!matrix = !prim.tensor<[4, 8], f32>
!ints = !prim.tensor<[4, 8], i32>
func.func @gather(%x: !matrix, %i: !ints) {
  // expected-error @+1 {{expected i64 elements, not i32}}
  %y = prim.gather %x, %i {axis = 0} : (!matrix, !ints) -> !matrix
  return
}

// -----

!matrix = !prim.tensor<[4, 8], f32>
!indices = !prim.tensor<[4], i64>
func.func @scatter(%x: !matrix, %i: !indices) {
  // expected-error @+1 {{expected the updates to be f32[4, 4]}}
  %y = prim.scatter %x, %i, %x {axis = 1} : (!matrix, !indices, !matrix) -> !matrix
  return
}
