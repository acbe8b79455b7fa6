// RUN: tcc-opt %s --tcc-schedule-updates --tcc-plan | tcc-opt --tcc-verify-plan | FileCheck %s

!t = !prim.tensor<[4], f32>
!b = !kernel.buffer<f32>
kernel.func @map inputs 1 bytes<0> {
^bb0(%x: !b, %y: !b):
  kernel.space loop <[1]> vector_width 1 threads_per_reduction 1 {}
}
kernel.func @zip inputs 2 bytes<0> {
^bb0(%x: !b, %y: !b, %z: !b):
  kernel.space loop <[1]> vector_width 1 threads_per_reduction 1 {}
}
kernel.func @update inputs 1 bytes<0> attributes {overwrites = array<i64: 0>} {
^bb0(%old: !b, %new: !b):
  kernel.space loop <[1]> vector_width 1 threads_per_reduction 1 {}
}
kernel.func @part inputs 1 bytes<0> attributes {overwrites = array<i64: 0>, partial = array<i64: 0>} {
^bb0(%old: !b, %new: !b):
  kernel.space loop <[1]> vector_width 1 threads_per_reduction 1 {}
}

// CHECK-LABEL: func @forward
//
// The update of arg0, and its reader, wait for the last reader of the old value.
// CHECK:      @map(%arg0) into(%arg4)
// CHECK-NEXT: @update(%arg0) into(%arg0)
// CHECK-NEXT: @map(%arg0) into(%arg3)
//
// A chain of partial writes stays in one buffer.
// CHECK-NEXT: @part(%arg1) into(%arg1)
// CHECK-NEXT: @part(%arg1) into(%arg1)
//
// One step needs both the old arg2 and the new one.
// CHECK:      plan.copy %arg2 into %[[NEW:.*]] :
// CHECK-NEXT: @part(%[[NEW]]) into(%[[NEW]])
// CHECK-NEXT: @zip(%arg2, %[[NEW]]) into(%arg5)
// CHECK-NEXT: plan.copy %[[NEW]] into %arg2
// CHECK-NEXT: return
func.func @forward(%p: !t, %q: !t, %r: !t)
    -> (!t, !t, !t, !t {prim.port = #prim.port<update "arg0">},
                    !t {prim.port = #prim.port<update "arg1">},
                    !t {prim.port = #prim.port<update "arg2">}) {
  %p1 = kernel.launch @update(%p) : (!t) -> !t
  %x = kernel.launch @map(%p1) : (!t) -> !t
  %y = kernel.launch @map(%p) : (!t) -> !t
  %q1 = kernel.launch @part(%q) : (!t) -> !t
  %q2 = kernel.launch @part(%q1) : (!t) -> !t
  %r1 = kernel.launch @part(%r) : (!t) -> !t
  %z = kernel.launch @zip(%r, %r1) : (!t, !t) -> !t
  return %x, %y, %z, %p1, %q2, %r1 : !t, !t, !t, !t, !t, !t
}
