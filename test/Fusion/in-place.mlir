// RUN: tcc-opt %s --split-input-file --tcc-fuse | FileCheck %s

// CHECK-LABEL: func @elementwise_update
// CHECK:       kernel.func {{.*}} {overwrites = array<i64: 1>}
!t = !prim.tensor<[4096], f32>
func.func @elementwise_update(%x: !t, %state: !t)
    -> (!t {prim.port = #prim.port<update "arg1">}) {
  %next = prim.add %x, %state : !t
  return %next : !t
}

// -----

// One block may store what another has yet to load.
// CHECK-LABEL: func @large_reversal
// CHECK-NOT:   overwrites
!t = !prim.tensor<[4096], f32>
func.func @large_reversal(%state: !t) -> (!t {prim.port = #prim.port<update "arg0">}) {
  %next = prim.reverse %state {axis = 0} : (!t) -> !t
  return %next : !t
}

// -----

// CHECK-LABEL: func @one_row
// CHECK:       kernel.func {{.*}} bytes<520> attributes {overwrites = array<i64: 2>, partial = array<i64: 0>}
// CHECK:         kernel.space loop <[64]>
// CHECK:           kernel.store {{.*}} <"i + 64*x0"> if <["-x0 + 999"]>
!cache = !prim.tensor<[1000, 64], f32>
!row = !prim.tensor<[1, 64], f32>
!index = !prim.tensor<[], i64>
func.func @one_row(%cache: !cache, %row: !row, %at: !index) -> !cache {
  %next = prim.update_slice %cache, %row, %at {axis = 0, offsets = #prim.exprs<[0, 0]>}
      : (!cache, !row, !index) -> !cache
  return %next : !cache
}

// -----

// A function is fused once, and its launches take the place of each call.
// CHECK-LABEL: func @two_calls
// CHECK-NEXT:    %[[A:.*]] = kernel.launch @loop_0(%arg0)
// CHECK-NEXT:    %[[B:.*]] = kernel.launch @loop_0(%arg1)
// CHECK-NEXT:    return %[[A]], %[[B]]
// CHECK-NOT:   func.func
!t = !prim.tensor<[8], f32>
func.func @two_calls(%x: !t, %y: !t) -> (!t, !t) {
  %a = prim.call @grow(%x) : (!t) -> !t
  %b = prim.call @grow(%y) : (!t) -> !t
  return %a, %b : !t, !t
}
func.func private @grow(%x: !t) -> !t {
  %y = prim.exp %x : !t
  return %y : !t
}
