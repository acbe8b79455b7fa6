// RUN: tcc-opt %s --tcc-emit-kernels | FileCheck %s

!f32 = !kernel.buffer<f32>

// CHECK-LABEL: gpu.func @small(
// CHECK: arith.remui {{.*}} : i32
kernel.func @small inputs 1 bytes<0> {
^bb0(%in: !f32, %out: !f32):
  kernel.space loop <[2147483648]> vector_width 1 threads_per_reduction 1 {
    %x = kernel.load %in <"i mod 3"> : !f32 -> f32
    kernel.store %x, %out <"i"> : f32 -> !f32
  }
}

// CHECK-LABEL: gpu.func @past_31_bits(
// CHECK: arith.muli {{.*}} : i64
// CHECK: arith.remui {{.*}} : i64
kernel.func @past_31_bits inputs 1 bytes<0> {
^bb0(%in: !f32, %out: !f32):
  kernel.space loop <[2147483649]> vector_width 1 threads_per_reduction 1 {
    %x = kernel.load %in <"i mod 3"> : !f32 -> f32
    kernel.store %x, %out <"i"> : f32 -> !f32
  }
}

// CHECK-LABEL: gpu.func @few_points_far_apart(
// CHECK: %[[STRIDE:.*]] = arith.constant 1073741824 : i64
// CHECK: arith.muli %{{.*}}, %[[STRIDE]] : i64
kernel.func @few_points_far_apart inputs 1 bytes<0> {
^bb0(%in: !f32, %out: !f32):
  kernel.space loop <[4]> vector_width 1 threads_per_reduction 1 {
    %x = kernel.load %in <"1073741824*i"> : !f32 -> f32
    kernel.store %x, %out <"i"> : f32 -> !f32
  }
}
