// RUN: tcc %s --emit=plan -o %t.mlir
// RUN: tcc-opt %t.mlir --tcc-add-variants --tcc-add-variants > %t.variants.mlir
// RUN: FileCheck %s < %t.variants.mlir
// RUN: tcc-opt %t.variants.mlir --tcc-emit-kernels | FileCheck %s --check-prefix=CODE

// The bias repeats along `width`, so that is the size to align. A second run adds nothing.
// CHECK:      kernel.func @loop_0_aligned
// CHECK-SAME:   kernel.arguments = #prim.exprs<["rows{{[^"]*}}", "width{{[^"]*}} floordiv 4"]>
// CHECK-SAME:   kernel.conditions = #prim.exprs<["-(width{{[^"]*}} mod 4)", {{.*}} + 2147483
// CHECK-NEXT: ^bb0
// CHECK-NEXT:   kernel.space loop {{.*}} vector_width 4
// CHECK:      kernel.func @loop_0_narrow
// CHECK:        kernel.space loop {{.*}} vector_width 1
// CHECK-NOT:  _narrow
// CHECK:      kernel.func @loop_0 inputs

// CODE-LABEL: gpu.func @loop_0_aligned(
// CODE:         llvm.load {{.*}} vector<4xf32>
// CODE:         arith.remui {{.*}} : i32
// CODE:         llvm.load {{.*}} vector<4xf32>
// CODE-LABEL: gpu.func @loop_0_narrow(
// CODE:         arith.remui {{.*}} : i32
// CODE-LABEL: gpu.func @loop_0(
// CODE:         arith.remui {{.*}} : i64
!x = !prim.tensor<["rows{1,inf,64}", "width{1,inf,6}"], f32>
!bias = !prim.tensor<[1, "width{1,inf,6}"], f32>
func.func @forward(%x: !x {prim.port = #prim.port<input "x">},
                   %bias: !bias {prim.port = #prim.port<input "bias">})
    -> (!x {prim.port = #prim.port<output "y">}) {
  %0 = prim.broadcast %bias : (!bias) -> !x
  %1 = prim.add %x, %0 : !x
  return %1 : !x
}
