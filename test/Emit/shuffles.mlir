// RUN: tcc-opt %s --tcc-emit-kernels \
// RUN:   | FileCheck %s --implicit-check-not=nvvm.shfl --implicit-check-not=gpu.barrier

!f32 = !kernel.buffer<f32>
!f64 = !kernel.buffer<f64>

// CHECK-LABEL: gpu.func @part_of_a_warp(
// CHECK-COUNT-2: nvvm.shfl.sync bfly
kernel.func @part_of_a_warp inputs 1 bytes<0> {
^bb0(%in: !f32, %out: !f32):
  kernel.space row <[64, 4]> vector_width 1 threads_per_reduction 4 {
    %x = kernel.load %in <"4*o + r"> : !f32 -> f32
    %sum = kernel.reduce sum %x : f32
    kernel.store %sum, %out <"o"> : f32 -> !f32
  }
}

// CHECK-LABEL: gpu.func @warp(
// CHECK-COUNT-5: nvvm.shfl.sync bfly
kernel.func @warp inputs 1 bytes<0> {
^bb0(%in: !f32, %out: !f32):
  kernel.space row <[64, 32]> vector_width 1 threads_per_reduction 32 {
    %x = kernel.load %in <"32*o + r"> : !f32 -> f32
    %sum = kernel.reduce sum %x : f32
    kernel.store %sum, %out <"o"> : f32 -> !f32
  }
}

// CHECK-LABEL: gpu.func @double_goes_a_word_at_a_time(
// CHECK-COUNT-2: nvvm.shfl.sync bfly {{.*}} : i32
kernel.func @double_goes_a_word_at_a_time inputs 1 bytes<0> {
^bb0(%in: !f64, %out: !f64):
  kernel.space row <[64, 2]> vector_width 1 threads_per_reduction 2 {
    %x = kernel.load %in <"2*o + r"> : !f64 -> f64
    %sum = kernel.reduce sum %x : f64
    kernel.store %sum, %out <"o"> : f64 -> !f64
  }
}

// CHECK-LABEL: gpu.func @four_warps(
// CHECK-COUNT-5: nvvm.shfl.sync bfly
// CHECK:         llvm.store {{.*}} !llvm.ptr<3>
// CHECK:         gpu.barrier
// CHECK:         llvm.load {{.*}} !llvm.ptr<3>
// CHECK-COUNT-2: nvvm.shfl.sync bfly
kernel.func @four_warps inputs 1 bytes<0> {
^bb0(%in: !f32, %out: !f32):
  kernel.space row <[64, 128]> vector_width 1 threads_per_reduction 128 {
    %x = kernel.load %in <"128*o + r"> : !f32 -> f32
    %sum = kernel.reduce sum %x : f32
    kernel.store %sum, %out <"o"> : f32 -> !f32
  }
}

// CHECK-LABEL: gpu.func @one_thread_for_each_column(
kernel.func @one_thread_for_each_column inputs 1 bytes<0> {
^bb0(%in: !f32, %out: !f32):
  kernel.space column <[1, 8, 512]> vector_width 1 threads_per_reduction 1 {
    %x = kernel.load %in <"c + 512*r"> : !f32 -> f32
    %sum = kernel.reduce sum %x : f32
    kernel.store %sum, %out <"c"> : f32 -> !f32
  }
}
