// RUN: tcc-opt %s --split-input-file --verify-diagnostics

!t = !prim.tensor<[1, 2, 5, 8], f32>
func.func @f(%x: !t) {
  // expected-error @+1 {{expected f16 or bf16 operands of rank 4}}
  %y = prim.attention [output] %x, %x, %x {scale = 1.0} : (!t, !t, !t) -> !t
  return
}

// -----

!t = !prim.tensor<[1, 2, 5, 12], f16>
func.func @f(%x: !t) {
  // expected-error @+1 {{a head size must be a multiple of 8 up to 256}}
  %y = prim.attention [output] %x, %x, %x {scale = 1.0} : (!t, !t, !t) -> !t
  return
}

// -----

!t = !prim.tensor<[1, 3, 5, 8], f16>
!k = !prim.tensor<[1, 2, 5, 8], f16>
func.func @f(%x: !t, %k: !k) {
  // expected-error @+1 {{the key's heads must divide the query's}}
  %y = prim.attention [output] %x, %k, %k {scale = 1.0} : (!t, !k, !k) -> !t
  return
}

// -----

!t = !prim.tensor<[1, 2, 5, 8], f16>
func.func @f(%x: !t) {
  // expected-error @+1 {{the bias is f16[1, 2, 5, 8], which does not broadcast to [1, 2, 5, 5]}}
  %y = prim.attention [output] %x, %x, %x bias %x {scale = 1.0} : (!t, !t, !t, !t) -> !t
  return
}

// -----

!t = !prim.tensor<[1, 2, 5, 8], f16>
func.func @f(%x: !t) {
  // expected-error @+1 {{expected a random state exactly with dropout}}
  %y = prim.attention [output] %x, %x, %x {scale = 1.0, dropout = 0.5} : (!t, !t, !t) -> !t
  return
}

// -----

!t = !prim.tensor<[1, 2, 5, 8], f16>
func.func @f(%x: !t) {
  // expected-error @+1 {{expected an output, statistics and a gradient exactly when it yields gradients}}
  %y = prim.attention [key_gradient] %x, %x, %x {scale = 1.0} : (!t, !t, !t) -> !t
  return
}

// -----

!t = !prim.tensor<[1, 2, 5, 8], f16>
func.func @f(%x: !t) {
  // expected-error @+1 {{only gradients of query, key and value are concatenated}}
  %y = prim.attention [output, output] %x, %x, %x {scale = 1.0, axis = 1} : (!t, !t, !t) -> !t
  return
}
