// RUN: tcc-opt %s --tcc-emit-kernels \
// RUN:   | FileCheck %s --implicit-check-not=scf.for --implicit-check-not='ptr<1> ->'

!f32 = !kernel.buffer<f32>

// CHECK-LABEL: gpu.func @short_row_is_read_once(
// CHECK-COUNT-2: llvm.load {{.*}} !llvm.ptr<1> -> vector<4xf32>
kernel.func @short_row_is_read_once inputs 1 bytes<0> {
^bb0(%in: !f32, %out: !f32):
  kernel.space row <[8, 256]> vector_width 4 threads_per_reduction 32 {
    %x = kernel.load %in <"256*o + r"> : !f32 -> f32
    %sum = kernel.reduce sum %x : f32
    %y = arith.divf %x, %sum : f32
    kernel.store %y, %out <"256*o + r"> : f32 -> !f32
  }
}

// A turn of each loop has two loads under way.
// CHECK-LABEL:   gpu.func @long_row_is_read_in_each_pass(
// CHECK:         scf.for
// CHECK-COUNT-2:   llvm.load {{.*}} !llvm.ptr<1> -> vector<4xf32>
// CHECK:         scf.for
// CHECK-COUNT-2:   llvm.load {{.*}} !llvm.ptr<1> -> vector<4xf32>
// CHECK-COUNT-2:   llvm.store
kernel.func @long_row_is_read_in_each_pass inputs 1 bytes<0> {
^bb0(%in: !f32, %out: !f32):
  kernel.space row <[8, 32768]> vector_width 4 threads_per_reduction 512 {
    %x = kernel.load %in <"32768*o + r"> : !f32 -> f32
    %sum = kernel.reduce sum %x : f32
    %y = arith.divf %x, %sum : f32
    kernel.store %y, %out <"32768*o + r"> : f32 -> !f32
  }
}
