// RUN: tcc-opt %s --split-input-file --verify-diagnostics

!t = !prim.tensor<[4, 4], f32>
!v = !prim.tensor<[4], f32>
func.func @f(%x: !t, %v: !v, %p: !prim.tensor<[], bool>) {
  // expected-error @+1 {{only a plain matmul of two matrices has the bias-gradient epilogue}}
  %y:2 = prim.matmul %x, %x, %v : (!t, !t, !v) -> (!t, !v)
  return
}

// -----

!t = !prim.tensor<[4, 4], f32>
!v = !prim.tensor<[4], f32>
func.func @f(%x: !t, %v: !v, %p: !prim.tensor<[], bool>) {
  // expected-error @+1 {{`sums_rhs` needs a second result}}
  %y = prim.matmul %x, %x {sums_rhs} : (!t, !t) -> !t
  return
}

// -----

!t = !prim.tensor<[4, 4], f32>
!v = !prim.tensor<[4], f32>
func.func @f(%x: !t, %v: !v, %p: !prim.tensor<[], bool>) {
  // expected-error @+1 {{expected at least one result}}
  prim.custom "my::op"(%x) {names = ["x"], values = [unit]} : (!t) -> ()
  return
}
