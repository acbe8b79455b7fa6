// RUN: tcc-opt %s --tcc-fake-prop --split-input-file --verify-diagnostics

// An argument that PyTorch accepts and tcc does not implement is refused, never ignored.

!x = !aten.tensor<[2, 3], f32>
!i = !aten.tensor<[2], i64>
func.func @forward(%x: !x, %i: !i) {
  // expected-error @+1 {{sparse=True is not supported; export with dense gradients}}
  aten.call "aten::embedding"(%x, %i, sparse = true) : (!x, !i) -> !x
  return
}

// -----

!x = !aten.tensor<[2, 3], f32>
!m = !aten.tensor<[2, 3], bool>
func.func @forward(%x: !x, %m: !m) {
  // expected-error @+1 {{depends on its values, which is not supported; use torch.where}}
  aten.call "aten::index.Tensor"(%x, [%m]) : (!x, !m) -> !x
  return
}

// -----

!x = !aten.tensor<[2, 3], f32>
!m = !aten.tensor<[2, 3], bool>
!v = !aten.tensor<[2], f32>
func.func @forward(%x: !x, %m: !m, %v: !v) {
  // expected-error @+1 {{a value of its own to each place of a bool mask is not supported}}
  aten.call "aten::index_put"(%x, [%m], %v) : (!x, !m, !v) -> !x
  return
}

// -----

!i = !aten.tensor<[2], i64>
func.func @forward(%i: !i) {
  // expected-error @+1 {{num_classes must be given}}
  aten.call "aten::one_hot"(%i) : (!i) -> !i
  return
}

// -----

!x = !aten.tensor<[2, 3], f32>
func.func @forward(%x: !x) {
  // expected-error @+1 {{the matrix norm of order 2 is not supported}}
  aten.call "aten::linalg_norm"(%x, 2) : (!x) -> !x
  return
}
