// RUN: cat %S/Inputs/kernels.mlir %s | tcc-opt --tcc-plan | tcc-opt --tcc-verify-plan | FileCheck %s

// Only the old value of arg0 is dead when its update is made. That of arg1 is read by the launch
// that makes its update, and that of arg2 by a later one.
// CHECK-LABEL: func @forward
// CHECK:      @map(%arg0) into(%[[A:.*]]) :
// CHECK-NEXT: @map(%[[A]]) into(%arg0)
// CHECK:      @map(%arg1) into(%[[NEW1:.*]]) :
// CHECK:      @map(%[[A]]) into(%[[NEW2:.*]]) :
// CHECK-NEXT: @map(%arg2) into(%arg3)
// CHECK-NEXT: plan.copy %[[NEW1]] into %arg1
// CHECK-NEXT: plan.copy %[[NEW2]] into %arg2
!t = !prim.tensor<[4], f32>
func.func @forward(%p: !t, %q: !t, %r: !t)
    -> (!t, !t {prim.port = #prim.port<update "arg0">},
            !t {prim.port = #prim.port<update "arg1">},
            !t {prim.port = #prim.port<update "arg2">}) {
  %a = kernel.launch @map(%p) : (!t) -> !t
  %p1 = kernel.launch @map(%a) : (!t) -> !t
  %q1 = kernel.launch @map(%q) : (!t) -> !t
  %r1 = kernel.launch @map(%a) : (!t) -> !t
  %y = kernel.launch @map(%r) : (!t) -> !t
  return %y, %p1, %q1, %r1 : !t, !t, !t, !t
}
