// RUN: cat %S/Inputs/kernels.mlir %s | tcc-opt --tcc-plan | tcc-opt --tcc-verify-plan | FileCheck %s

// CHECK: plan.memory saved<768> temporaries<0>
// CHECK-LABEL: func @forward
// CHECK:   %[[A:.*]] = plan.saved "a" at<0> {reason = "costly"}
// CHECK:   %[[B:.*]] = plan.saved "b" at<512>
// CHECK:   into(%[[A]])
// CHECK:   @map(%[[A]]) into(%[[B]])
// CHECK-LABEL: func @backward(
// CHECK-SAME:  %[[GRADIENT:[a-z0-9]*]]: {{[^%]*}}<gradient 
// CHECK:   %[[READ:.*]] = plan.saved "b" at<512>
// CHECK:   @map(%[[READ]]) into(%[[GRADIENT]])
!t = !prim.tensor<[100], f32>
!s = !prim.tensor<[1], f32>
func.func @forward(%x: !t) -> (!t {prim.port = #prim.port<saved "a", reason = "costly">},
                               !s {prim.port = #prim.port<saved "b">}) {
  %a = kernel.launch @map(%x) : (!t) -> !t
  %b = kernel.launch @map(%a) : (!t) -> !s
  return %a, %b : !t, !s
}
func.func @backward(%b: !s {prim.port = #prim.port<saved "b">})
    -> (!t {prim.port = #prim.port<gradient "arg0">}) attributes {prim.entry = #prim.entry<backward, backward_of = @forward>} {
  %g = kernel.launch @map(%b) : (!s) -> !t
  return %g : !t
}
