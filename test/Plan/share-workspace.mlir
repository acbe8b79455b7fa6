// RUN: cat %S/Inputs/kernels.mlir %s | tcc-opt --tcc-plan | tcc-opt --tcc-verify-plan | FileCheck %s

// A chain needs two temporaries at a time, each rounded up to 256 bytes. The last launch writes the
// caller's buffer.
// CHECK: plan.memory saved<0> temporaries<1024> library<0>
// CHECK: func @forward(%[[X:arg0]]: {{.*}}, %[[Y:arg1]]: {{.*}}<output 
// CHECK:   %[[A:.*]] = plan.temporary at<0>
// CHECK:   plan.launch @map(%[[X]]) into(%[[A]])
// CHECK:   plan.temporary at<512>
// CHECK:   %[[C:.*]] = plan.temporary at<0>
// CHECK:   plan.launch @map(%[[C]]) into(%[[Y]])
// CHECK-NEXT: return
!t = !prim.tensor<[100], f32>
func.func @forward(%x: !t) -> !t {
  %a = kernel.launch @map(%x) : (!t) -> !t
  %b = kernel.launch @map(%a) : (!t) -> !t
  %c = kernel.launch @map(%b) : (!t) -> !t
  %y = kernel.launch @map(%c) : (!t) -> !t
  return %y : !t
}
