// RUN: tcc-opt %s --tcc-fake-prop --split-input-file --verify-diagnostics | FileCheck %s

// Batch and height are symbolic. Fake propagation holds each result against the type given here.

// CHECK-LABEL: func @forward
// CHECK-NOT:   prim.gather
// CHECK:       return
!x = !aten.tensor<["n{1,64,8}", 3, "2*h{1,64,8}", 6], f32>
!half = !aten.tensor<["n{1,64,8}", 3, "h{1,64,8}", 3], f32>
!one = !aten.tensor<["n{1,64,8}", 3, 1, 1], f32>
func.func @forward(%x: !x) -> !one {
  %0 = aten.call "aten::max_pool2d"(%x, [3, 3], [2, 2], [1, 1]) : (!x) -> !half
  %1 = aten.call "aten::upsample_nearest2d.vec"(%0, none, [2.0, 2.0]) : (!half) -> !x
  %2 = aten.call "aten::avg_pool2d"(%1, [2, 2]) : (!x) -> !half
  %3 = aten.call "aten::adaptive_avg_pool2d"(%2, [1, 1]) : (!half) -> !one
  return %3 : !one
}

// -----

!x = !aten.tensor<[1, 3, "h{1,64,8}"], f32>
func.func @forward(%x: !x) {
  // expected-error @+1 {{a denominator of at most 4096, but is 1.7071; pass size= instead}}
  aten.call "aten::upsample_nearest1d.vec"(%x, none, [1.7071]) : (!x) -> !x
  return
}

// -----

!x = !aten.tensor<[0, 2, 2], f32>
!h = !aten.tensor<[1, 2, 2], f32>
func.func @forward(%x: !x, %h: !h) {
  // expected-error @+1 {{the sequence must have at least one step}}
  aten.call "aten::gru.input"(%x, %h, [], false, 1, 0.0, false, false, false) : (!x, !h) -> (!x, !h)
  return
}

// -----

!x = !aten.tensor<[3, 4, 4], f32>
func.func @forward(%x: !x) {
  // expected-error @+1 {{a window of 5 does not fit in a size of 4}}
  aten.call "aten::max_pool2d"(%x, [5]) : (!x) -> !x
  return
}

// -----

!x = !aten.tensor<[3, 4, 4], f32>
func.func @forward(%x: !x) {
  // expected-error @+1 {{a padding of 2 is more than half the kernel's size 3}}
  aten.call "aten::avg_pool2d"(%x, [3], [1], [2]) : (!x) -> !x
  return
}
