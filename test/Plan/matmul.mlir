// RUN: cat %S/Inputs/kernels.mlir %s | tcc-opt --tcc-plan | tcc-opt --tcc-verify-plan | FileCheck %s

// CHECK: library<1048576>
// CHECK: plan.matmul %arg0, %arg1, %arg2 into %arg3 sizes<[1, 2, 8, 4]> lhs<[0, 4, 0]> rhs<[0, 4, 0]>
// CHECK-SAME: flops<128> bytes<256> {fallback = @map, rhs_transposed}
!x = !prim.tensor<[2, 4], f32>
!w = !prim.tensor<[8, 4], f32>
!b = !prim.tensor<[8], f32>
!y = !prim.tensor<[2, 8], f32>
func.func @forward(%x: !x, %w: !w, %b: !b) -> !y {
  %y = plan.matmul %x, %w, %b sizes<[1, 2, 8, 4]> lhs<[0, 4, 0]> rhs<[0, 4, 0]>
      flops<128> bytes<256> {rhs_transposed, fallback = @map} : !x, !w, !b -> !y
  return %y : !y
}
