// RUN: tcc-opt %s --tcc-emit-kernels | FileCheck %s

// The tail reads what other blocks wrote, so the outputs are not `noalias`, and each block fences
// around its arrival.
// CHECK:      gpu.func @total(%{{.*}}: !llvm.ptr<1> {llvm.noalias, llvm.readonly},
// CHECK-SAME:   %[[PARTS:[a-z0-9]+]]: !llvm.ptr<1>, %{{[a-z0-9]+}}: !llvm.ptr<1>,
// CHECK:      llvm.getelementptr %[[PARTS]]
// CHECK:      gpu.barrier
// CHECK:        llvm.fence syncscope("device") acq_rel
// CHECK:        llvm.atomicrmw add
// CHECK-NEXT:   llvm.fence syncscope("device") acq_rel
// CHECK:      gpu.barrier
// CHECK:      scf.if
// CHECK:        llvm.getelementptr %[[PARTS]]
!f32 = !kernel.buffer<f32>
kernel.func @total inputs 1 bytes<0> {
^bb0(%in: !f32, %parts: !f32, %out: !f32):
  kernel.space row <[32, 32]> vector_width 1 threads_per_reduction 32 {
    %x = kernel.load %in <"32*o + r"> : !f32 -> f32
    %sum = kernel.reduce sum %x : f32
    kernel.store %sum, %parts <"o"> : f32 -> !f32
  }
  kernel.space row <[1, 32]> vector_width 1 threads_per_reduction 32 {
    %x = kernel.load %parts <"r"> : !f32 -> f32
    %sum = kernel.reduce sum %x : f32
    kernel.store %sum, %out <0> : f32 -> !f32
  }
}
