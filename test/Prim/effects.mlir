// RUN: tcc-opt %s --cse --canonicalize | FileCheck %s

!t = !prim.tensor<[4], f32>
!i = !prim.tensor<[], i64>

// CHECK-LABEL: @only_assertions_and_awaited_collectives_stay_unused
// CHECK-NEXT:    prim.check_index %arg1 {asserts,
// CHECK-NEXT:    prim.collective all_reduce %arg0 {awaited}
// CHECK-NEXT:    prim.collective all_reduce %arg0 {awaited}
// CHECK-NEXT:    return
func.func @only_assertions_and_awaited_collectives_stay_unused(%x: !t, %i: !i) {
  %0 = prim.check_index %i {size = #prim.expr<1>} : !i
  %1 = prim.check_index %i {size = #prim.expr<1>, asserts} : !i
  %2 = prim.collective all_reduce %x : (!t) -> !t
  %3 = prim.collective all_reduce %x {awaited} : (!t) -> !t
  %4 = prim.collective all_reduce %x {awaited} : (!t) -> !t
  return
}

// CHECK-LABEL: @equal_launches_stay_apart
// CHECK-NEXT:    %[[A:.*]] = kernel.launch @map(%arg0) :
// CHECK-NEXT:    %[[B:.*]] = kernel.launch @map(%arg0) :
// CHECK-NEXT:    kernel.launch @map(%arg0) {asserts}
// CHECK-NEXT:    return %[[A]], %[[B]]
func.func @equal_launches_stay_apart(%x: !t) -> (!t, !t) {
  %a = kernel.launch @map(%x) : (!t) -> !t
  %b = kernel.launch @map(%x) : (!t) -> !t
  %unused = kernel.launch @map(%x) : (!t) -> !t
  %checked = kernel.launch @map(%x) {asserts} : (!t) -> !t
  return %a, %b : !t, !t
}
kernel.func @map inputs 1 bytes<0> {
^bb0(%x: !kernel.buffer<f32>, %y: !kernel.buffer<f32>):
  kernel.space loop <[1]> vector_width 1 threads_per_reduction 1 {}
}
