// RUN: tcc-opt %s --tcc-fuse-horizontally | FileCheck %s

!t = !prim.tensor<[256], f32>
!f32 = !kernel.buffer<f32>

kernel.func @copy inputs 1 bytes<2048> {
^bb0(%x: !f32, %y: !f32):
  kernel.space loop <[256]> vector_width 1 threads_per_reduction 1 {
    %v = kernel.load %x <"i"> : !f32 -> f32
    kernel.store %v, %y <"i"> : f32 -> !f32
  }
}
// These need no bodies. The transpose is too large to be packed.
kernel.func @other inputs 1 bytes<2048> {
^bb0(%x: !f32, %y: !f32):
  kernel.space row <[16, 16]> vector_width 1 threads_per_reduction 16 {}
}
kernel.func @big inputs 1 bytes<33554432> {
^bb0(%x: !f32, %y: !f32):
  kernel.space transpose <[1, 2048, 1, 2048]> vector_width 1 threads_per_reduction 1 {}
}
kernel.func @update inputs 2 bytes<3072> attributes {overwrites = array<i64: 1>} {
^bb0(%g: !f32, %old: !f32, %new: !f32):
  kernel.space loop <[256]> vector_width 1 threads_per_reduction 1 {}
}

// CHECK-NOT:   @other
// CHECK-LABEL: func @waits_for_the_last
// CHECK-NEXT:    %[[A:.*]] = kernel.launch @big(%arg0)
// CHECK-NEXT:    %[[B:.*]]:3 = kernel.launch @[[PACK:pack_[0-9]+]](%arg0, %[[A]])
// CHECK-NEXT:    return %[[B]]#0, %[[B]]#2, %[[B]]#1
func.func @waits_for_the_last(%x: !t) -> (!t, !t, !t) {
  %p = kernel.launch @copy(%x) : (!t) -> !t
  %q = kernel.launch @other(%x) : (!t) -> !t
  %a = kernel.launch @big(%x) : (!t) -> !t
  %r = kernel.launch @copy(%a) : (!t) -> !t
  return %p, %q, %r : !t, !t, !t
}

// CHECK-LABEL: func @reader_stays_apart
// CHECK-NEXT:    kernel.launch @copy
// CHECK-NEXT:    kernel.launch @copy
func.func @reader_stays_apart(%x: !t) -> !t {
  %p = kernel.launch @copy(%x) : (!t) -> !t
  %q = kernel.launch @copy(%p) : (!t) -> !t
  return %q : !t
}

// CHECK-LABEL: func @read_stays_before_the_update
// CHECK-NEXT:    kernel.launch @copy
// CHECK-NEXT:    kernel.launch @update
// CHECK-NEXT:    kernel.launch @copy
func.func @read_stays_before_the_update(%w: !t, %g: !t) -> (!t, !t) {
  %p = kernel.launch @copy(%w) : (!t) -> !t
  %new = kernel.launch @update(%g, %w) : (!t, !t) -> !t
  %q = kernel.launch @copy(%new) : (!t) -> !t
  return %p, %q : !t, !t
}

// Waiting would keep %a while %b is there.
// CHECK-LABEL: func @peak_does_not_grow
// CHECK-NOT:     @pack
// CHECK:         return
func.func @peak_does_not_grow(%x: !t) -> (!t, !t) {
  %a = kernel.launch @big(%x) : (!t) -> !t
  %p = kernel.launch @copy(%a) : (!t) -> !t
  %b = kernel.launch @big(%x) : (!t) -> !t
  %q = kernel.launch @copy(%b) : (!t) -> !t
  return %p, %q : !t, !t
}

// CHECK:      kernel.func @[[PACK]] inputs 2 bytes<5120>
// CHECK:        kernel.space loop {{.*}} {instances = [array<i64: 0, 2>, array<i64: 1, 3>]}
// CHECK:        kernel.space row {{.*}} {instances = [array<i64: 0, 4>]}
