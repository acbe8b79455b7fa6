// RUN: tcc-opt %s --tcc-emit-kernels | FileCheck %s --implicit-check-not=llvm.load

!f32 = !kernel.buffer<f32>

// CHECK-LABEL: gpu.func @one_guard_for_all_lanes(
// CHECK:      %[[ZERO:.*]] = arith.constant 0.0
// CHECK:      scf.if %{{.*}} -> (f32, f32, f32, f32)
// CHECK:        llvm.load {{.*}} vector<4xf32>
// CHECK:      } else {
// CHECK-NEXT:   scf.yield %[[ZERO]],
kernel.func @one_guard_for_all_lanes inputs 1 bytes<0> {
^bb0(%in: !f32, %out: !f32):
  kernel.space loop <[1024]> vector_width 4 threads_per_reduction 1 {
    %x = kernel.load %in <"i - 8"> if <["i - 8"]> : !f32 -> f32
    kernel.store %x, %out <"i"> : f32 -> !f32
  }
}

// CHECK-LABEL: gpu.func @guard_that_ends_within_the_lanes(
// CHECK: scf.if %{{.*}} -> (f32, f32) {
// CHECK:   llvm.load {{.*}} vector<2xf32>
// CHECK: scf.if %{{.*}} -> (f32, f32) {
// CHECK:   llvm.load {{.*}} vector<2xf32>
kernel.func @guard_that_ends_within_the_lanes inputs 1 bytes<0> {
^bb0(%in: !f32, %out: !f32):
  kernel.space loop <[1024]> vector_width 4 threads_per_reduction 1 {
    %x = kernel.load %in <"i"> if <["9 - i"]> : !f32 -> f32
    kernel.store %x, %out <"i"> : f32 -> !f32
  }
}

// CHECK-LABEL: gpu.func @guard_that_always_holds(
// CHECK-NOT: scf.if
// CHECK:     llvm.load
kernel.func @guard_that_always_holds inputs 1 bytes<0> {
^bb0(%in: !f32, %out: !f32):
  kernel.space loop <[1024]> vector_width 4 threads_per_reduction 1 {
    %x = kernel.load %in <"i"> if <["1023 - i"]> : !f32 -> f32
    kernel.store %x, %out <"i"> : f32 -> !f32
  }
}
