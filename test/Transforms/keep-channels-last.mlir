// RUN: tcc-opt %s --tcc-keep-channels-last | FileCheck %s

!last = !prim.tensor<[2, 5, 8], bf16>
!second = !prim.tensor<[2, 8, 5], bf16>
!weight = !prim.tensor<[8, 1, 8], bf16>

// CHECK-LABEL: func @no_transpose_between_convolutions(
// CHECK-NEXT:    %[[A:.+]] = prim.convolution output
// CHECK-NEXT:    %[[B:.+]] = prim.reverse %[[A]] {axis = 1
// CHECK-NEXT:    %[[C:.+]] = prim.neg %[[B]]
// CHECK-NEXT:    prim.convolution output %[[C]],
func.func @no_transpose_between_convolutions(%x: !last, %w: !weight) -> !last {
  %a = prim.convolution output %x, %w strides [1] padding [0] dilations [1] {channels_last}
      : (!last, !weight) -> !last
  %b = prim.transpose %a {order = array<i64: 0, 2, 1>} : (!last) -> !second
  %c = prim.reverse %b {axis = 2} : (!second) -> !second
  %d = prim.neg %c : !second
  %e = prim.transpose %d {order = array<i64: 0, 2, 1>} : (!second) -> !last
  %f = prim.convolution output %e, %w strides [1] padding [0] dilations [1] {channels_last}
      : (!last, !weight) -> !last
  return %f : !last
}
