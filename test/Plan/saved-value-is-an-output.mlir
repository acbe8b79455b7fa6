// RUN: cat %S/Inputs/kernels.mlir %s | tcc-opt --tcc-plan | tcc-opt --tcc-verify-plan | FileCheck %s

// The caller may overwrite an output before backward, so a saved value never shares its buffer.
// CHECK:      %[[SAVED:.*]] = plan.saved "y"
// CHECK-NEXT: @map(%arg0) into(%arg1)
// CHECK-NEXT: plan.copy %arg1 into %[[SAVED]]
!t = !prim.tensor<[4], f32>
func.func @forward(%x: !t) -> (!t, !t {prim.port = #prim.port<saved "y">}) {
  %y = kernel.launch @map(%x) : (!t) -> !t
  return %y, %y : !t, !t
}
