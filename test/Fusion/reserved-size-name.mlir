// RUN: not tcc-opt %s --tcc-fuse 2>&1 | FileCheck %s
// CHECK: a size is called 'i', as one of the variables in kernels is
!x = !prim.tensor<["i"], f32>
func.func @forward(%x: !x) -> !x {
  %y = prim.rsqrt %x : !x
  return %y : !x
}
