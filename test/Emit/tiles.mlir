// RUN: tcc-opt %s --tcc-emit-kernels | FileCheck %s

!f32 = !kernel.buffer<f32>

// Rows of 33 put each element of a column in a different bank.
// CHECK: llvm.mlir.global {{.*}} !llvm.array<1056 x f32>
// CHECK-LABEL: gpu.func @tile(
// CHECK-COUNT-4: llvm.store {{.*}} !llvm.ptr<3>
// CHECK:         gpu.barrier
// CHECK-COUNT-4: llvm.load {{.*}} !llvm.ptr<3>
kernel.func @tile inputs 1 bytes<0> {
^bb0(%in: !f32, %out: !f32):
  kernel.space transpose <[1, 70, 1, 40]> vector_width 1 threads_per_reduction 1 {
    %x = kernel.load %in <"a + 70*c"> : !f32 -> f32
    kernel.store %x, %out <"40*a + c"> : f32 -> !f32
  }
}
