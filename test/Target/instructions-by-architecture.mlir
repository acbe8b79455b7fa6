// Each architecture's PTX has the instructions that it gains from, and no older one's has them.
// RUN: tcc %s -o %t.so --arch=sm_80,sm_89,sm_90
// RUN: llvm-strings %t.so | FileCheck %s --implicit-check-not=e4m3x2 --implicit-check-not=has_float8

// CHECK:      .target sm_80
// CHECK-NOT:  cvt.rn.bf16.s16
// CHECK:      .version 8.1
// CHECK-NEXT: .target sm_89
// CHECK-NOT:  cvt.rn.bf16.s16
// CHECK:      cvt.rn.satfinite.e4m3x2.f32
// CHECK-NOT:  cvt.rn.bf16.s16
// CHECK:      .version 8.0
// CHECK-NEXT: .target sm_90
// CHECK-DAG:  cvt.rn.satfinite.e4m3x2.f32
// CHECK-DAG:  cvt.rn.bf16.s16

!wide = !prim.tensor<[5], f32>
!half = !prim.tensor<[5], bf16>
func.func @forward(%x: !wide, %n: !prim.tensor<[5], i8>) -> (!prim.tensor<[5], f8e4m3>, !half) {
  %0 = prim.convert %x : (!wide) -> !prim.tensor<[5], f8e4m3>
  %1 = prim.convert %n : (!prim.tensor<[5], i8>) -> !wide
  %2 = prim.convert %1 : (!wide) -> !half
  return %0, %2 : !prim.tensor<[5], f8e4m3>, !half
}
