// A library call has results until it is planned, and output buffers from then on.
// RUN: tcc-opt %s --cse --tcc-schedule --tcc-plan | tcc-opt --tcc-verify-plan | FileCheck %s
// RUN: not tcc-opt %s --tcc-plan --tcc-schedule 2>&1 | FileCheck %s --check-prefix=TWICE
// RUN: sed 's/^!x =/plan.memory saved<0> temporaries<0> library<0> !x =/; s/ -> (!x, !x)//; s/return .*/return/' %s \
// RUN:   | not tcc-opt --tcc-verify-plan 2>&1 | FileCheck %s --check-prefix=UNPLANNED

// CHECK:      library<4194304>
// CHECK:      %[[Y:.*]] = plan.temporary
// CHECK-NEXT: plan.convolution "output"(%arg0, %arg1) into(%[[Y]]) input<[1, 1, 4]>
// CHECK-SAME:   strides [1] padding [0] dilations [1]
//
// Equal calls stay apart, since one may be a recomputation or draw random numbers.
// CHECK-NEXT: plan.custom "my::op"(%[[Y]]) into(%arg2)
// CHECK-NEXT: plan.custom "my::op"(%[[Y]]) into(%arg3)
// TWICE:      cannot schedule plan.temporary
// UNPLANNED:  this step has results, but in a plan it needs outputs
!x = !prim.tensor<[1, 1, 4], f32>
!w = !prim.tensor<[1, 1, 1], f32>
func.func @forward(%x: !x, %w: !w) -> (!x, !x) {
  %y = plan.convolution "output"(%x, %w) input<[1, 1, 4]> weight<[1, 1, 1]> output<[1, 1, 4]>
      strides [1] padding [0] dilations [1] : (!x, !w) -> !x
  %a = plan.custom "my::op"(%y) {names = ["x"], values = [unit], signature = (!x) -> !x} : (!x) -> !x
  %b = plan.custom "my::op"(%y) {names = ["x"], values = [unit], signature = (!x) -> !x} : (!x) -> !x
  return %a, %b : !x, !x
}
