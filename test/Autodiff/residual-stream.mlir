// RUN: tcc-opt %s --tcc-differentiate --tcc-simplify --tcc-partition | FileCheck %s

// Each layer's slope needs the stream before it. Rebuilding that from the products would read all
// the earlier layers for every layer, so backward gets the stream itself.
// CHECK:     reason = "forward keeps it in memory across a matmul"
// CHECK-NOT: reason = "it is the result of a matmul"
// CHECK:     func @backward(
// CHECK-SAME:  %[[FIRST:[a-z0-9]+]]: !prim.tensor<[8, 8], f32> {prim.port = #prim.port<saved "saved0"
// CHECK-SAME:  %[[SECOND:[a-z0-9]+]]: !prim.tensor<[8, 8], f32> {prim.port = #prim.port<saved "saved1"
// CHECK:       prim.cos %[[SECOND]]
// CHECK:       prim.cos %[[FIRST]]
!t = !prim.tensor<[8, 8], f32>
func.func @forward(%x0: !t, %w: !t {prim.port = #prim.port<parameter "w">}) -> !t {
  %a0 = prim.sin %x0 : !t
  %p0 = prim.matmul %a0, %w : (!t, !t) -> !t
  %x1 = prim.add %x0, %p0 : !t

  %a1 = prim.sin %x1 : !t
  %p1 = prim.matmul %a1, %w : (!t, !t) -> !t
  %x2 = prim.add %x1, %p1 : !t

  %a2 = prim.sin %x2 : !t
  %p2 = prim.matmul %a2, %w : (!t, !t) -> !t
  %x3 = prim.add %x2, %p2 : !t
  return %x3 : !t
}
