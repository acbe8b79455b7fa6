// RUN: tcc-opt %s --tcc-differentiate --tcc-decompose | FileCheck %s
// RUN: tcc-opt %s --tcc-decompose | FileCheck %s --check-prefix=INFER
// RUN: tcc-opt %s --tcc-differentiate=create-graph | FileCheck %s --check-prefix=GRAPH

// CHECK:      @forward(%[[X:[a-z0-9]+]]: {{.*}}, %[[C:arg1]]: {{.*}}, %[[G:arg2]]:
// CHECK-NEXT:   %[[Y:.*]] = prim.special exp2 %[[X]]
// CHECK-NEXT:   %[[SLOPE:.*]] = prim.mul %[[Y]], %[[C]]
// CHECK-NEXT:   %[[GX:.*]] = prim.mul %[[G]], %[[SLOPE]]
// CHECK-NEXT:   %[[GC:.*]] = prim.constant(0.0
// CHECK-NEXT:   return %[[Y]], %[[GX]], %[[GC]]

// INFER:      @forward
// INFER-NEXT:   prim.special exp2
// INFER-NEXT:   return

// GRAPH: @forward({{.*}}"grad_output0"{{.*}}"grad_arg0"{{.*}}"grad_arg1"
!t = !prim.tensor<[4], f32>
func.func @forward(%input: !t, %factor: !t) -> !t {
  %result = prim.custom_vjp(%input) with(%factor) : (!t, !t) -> !t {
  ^bb0(%x: !t, %c: !t):
    %y = prim.special exp2 %x : !t
    prim.yield %y : !t
  } backward {
  ^bb0(%x: !t, %c: !t, %y: !t, %g: !t):
    %slope = prim.mul %y, %c : !t
    %gx = prim.mul %g, %slope : !t
    prim.yield %gx : !t
  }
  return %result : !t
}
