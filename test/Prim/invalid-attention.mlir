// RUN: tcc-opt %s --split-input-file --verify-diagnostics

!t = !prim.tensor<[1, 2, 5, 8], f64>
func.func @f(%x: !t) {
  // expected-error @+1 {{expected f16, bf16 or f32 operands of rank 4}}
  %y:2 = prim.attention %x, %x, %x {scale = 1.0} : (!t, !t, !t) -> (!t, !t)
  return
}

// -----

!t = !prim.tensor<[1, 2, 5, 12], f16>
func.func @f(%x: !t) {
  // expected-error @+1 {{a head size must be a multiple of 8 up to 256}}
  %y:2 = prim.attention %x, %x, %x {scale = 1.0} : (!t, !t, !t) -> (!t, !t)
  return
}

// -----

!t = !prim.tensor<[1, 3, 5, 8], f16>
!k = !prim.tensor<[1, 2, 5, 8], f16>
func.func @f(%x: !t, %k: !k) {
  // expected-error @+1 {{the key's heads must divide the query's}}
  %y:2 = prim.attention %x, %k, %k {scale = 1.0} : (!t, !k, !k) -> (!t, !t)
  return
}

// -----

!t = !prim.tensor<[1, 2, 5, 8], f16>
func.func @f(%x: !t) {
  // expected-error @+1 {{the bias is f16[1, 2, 5, 8], which does not broadcast to [1, 2, 5, 5]}}
  %y:2 = prim.attention %x, %x, %x bias %x {scale = 1.0} : (!t, !t, !t, !t) -> (!t, !t)
  return
}

// -----

!t = !prim.tensor<[1, 2, 5, 8], f16>
func.func @f(%x: !t) {
  // expected-error @+1 {{expected a random state exactly with dropout}}
  %y:2 = prim.attention %x, %x, %x {scale = 1.0, dropout = 0.5} : (!t, !t, !t) -> (!t, !t)
  return
}

// -----

!t = !prim.tensor<[1, 2, 5, 8], f16>
!rows = !prim.tensor<[1, 2, 5, 2], f32>
func.func @f(%x: !t, %s: !rows) {
  // expected-error @+1 {{expected result 1 to be f32[1, 2, 5, 2]}}
  %y:2 = prim.attention %x, %x, %x {scale = 1.0} : (!t, !t, !t) -> (!t, !t)
  return
}

// -----

!t = !prim.tensor<[1, 2, 5, 8], f16>
!rows = !prim.tensor<[1, 2, 5, 2], f32>
func.func @f(%x: !t, %s: !rows) {
  // expected-error @+1 {{expected the statistics to be f32[1, 2, 5, 2]}}
  %y:3 = prim.attention_backward %x, %x, %x statistics %x gradient %x {scale = 1.0}
      : (!t, !t, !t, !t, !t) -> (!t, !t, !t)
  return
}

// -----

!t = !prim.tensor<[1, 2, 5, 8], f16>
!rows = !prim.tensor<[1, 2, 5, 2], f32>
func.func @f(%x: !t, %s: !rows) {
  // expected-error @+1 {{expected 3 results, not 2}}
  %y:2 = prim.attention_backward %x, %x, %x statistics %s gradient %x
      {scale = 1.0} : (!t, !t, !t, !rows, !t) -> (!t, !t)
  return
}

// -----

!t = !prim.tensor<[1, 2, 5, 8], f16>
!rows = !prim.tensor<[1, 2, 5, 2], f32>
func.func @f(%x: !t, %s: !rows) {
  // expected-error @+1 {{may list the gradients 0, 1 and 2, each once}}
  %y:2 = prim.attention_backward %x, %x, %x statistics %s gradient %x
      {scale = 1.0, joint = array<i64: 0, 0>, axis = 1} : (!t, !t, !t, !rows, !t) -> (!t, !t)
  return
}

// -----

!t = !prim.tensor<[1, 2, 5, 8], f16>
!rows = !prim.tensor<[1, 2, 5, 2], f32>
func.func @f(%x: !t, %s: !rows) {
  // expected-error @+1 {{expected an axis exactly with `joint`}}
  %y:2 = prim.attention_backward %x, %x, %x statistics %s gradient %x
      {scale = 1.0, joint = array<i64: 0, 1>} : (!t, !t, !t, !rows, !t) -> (!t, !t)
  return
}

// -----

!t = !prim.tensor<[1, 2, 5, 8], f16>
!rows = !prim.tensor<[1, 2, 5, 2], f32>
func.func @f(%x: !t, %s: !rows) {
  // expected-error @+1 {{must all have their heads inner, or none}}
  %y:2 = prim.attention_backward %x, %x, %x statistics %s gradient %x
      {scale = 1.0, joint = array<i64: 0, 1>, axis = 3, heads_inner = array<i64: 1>} : (!t, !t, !t, !rows, !t) -> (!t, !t)
  return
}
