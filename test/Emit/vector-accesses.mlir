// RUN: tcc-opt %s --tcc-emit-kernels | FileCheck %s --implicit-check-not=llvm.load

!f32 = !kernel.buffer<f32>
!bf16 = !kernel.buffer<bf16>
!f64 = !kernel.buffer<f64>

// CHECK-LABEL: gpu.func @aligned(
// CHECK: llvm.load {{.*}} {alignment = 16 : i64} {{.*}} vector<8xbf16>
// CHECK: llvm.store {{.*}} {alignment = 16 : i64} : vector<8xbf16>
kernel.func @aligned inputs 1 bytes<0> {
^bb0(%in: !bf16, %out: !bf16):
  kernel.space loop <[4096]> vector_width 8 threads_per_reduction 1 {
    %x = kernel.load %in <"i"> : !bf16 -> bf16
    kernel.store %x, %out <"i"> : bf16 -> !bf16
  }
}

// CHECK-LABEL: gpu.func @wide_elements_take_two(
// CHECK-COUNT-2: llvm.load {{.*}} vector<2xf64>
kernel.func @wide_elements_take_two inputs 1 bytes<0> {
^bb0(%in: !f64, %out: !f64):
  kernel.space loop <[4096]> vector_width 4 threads_per_reduction 1 {
    %x = kernel.load %in <"i"> : !f64 -> f64
    kernel.store %x, %out <"i"> : f64 -> !f64
  }
}

// CHECK-LABEL: gpu.func @repeated_row(
// CHECK: llvm.load {{.*}} vector<4xf32>
kernel.func @repeated_row inputs 1 bytes<0> {
^bb0(%in: !f32, %out: !f32):
  kernel.space loop <[4800]> vector_width 4 threads_per_reduction 1 {
    %x = kernel.load %in <"i mod 24"> : !f32 -> f32
    kernel.store %x, %out <"i"> : f32 -> !f32
  }
}

// CHECK-LABEL: gpu.func @repeated_element(
// CHECK: llvm.load {{.*}} -> f32
kernel.func @repeated_element inputs 1 bytes<0> {
^bb0(%in: !f32, %out: !f32):
  kernel.space loop <[4800]> vector_width 4 threads_per_reduction 1 {
    %x = kernel.load %in <"i floordiv 24"> : !f32 -> f32
    kernel.store %x, %out <"i"> : f32 -> !f32
  }
}

// CHECK-LABEL: gpu.func @misaligned(
// CHECK: llvm.load {{.*}} {alignment = 4 : i64} {{.*}} -> f32
// CHECK: llvm.load {{.*}} {alignment = 8 : i64} {{.*}} vector<2xf32>
// CHECK: llvm.load {{.*}} {alignment = 16 : i64} {{.*}} -> f32
kernel.func @misaligned inputs 1 bytes<0> {
^bb0(%in: !f32, %out: !f32):
  kernel.space loop <[4096]> vector_width 4 threads_per_reduction 1 {
    %x = kernel.load %in <"i + 1"> : !f32 -> f32
    kernel.store %x, %out <"i"> : f32 -> !f32
  }
}
