// RUN: tcc-opt %s --tcc-functionalize | FileCheck %s

!x = !aten.tensor<[4], f32>

// Only what could pass a gradient to an argument is detached.
// CHECK: %[[A:.*]] = prim.neg %arg0
// CHECK: %[[DETACHED:.*]] = prim.detach %[[A]]
// CHECK: %[[B:.*]] = prim.neg %arg1
// CHECK: %[[C:.*]] = prim.neg %arg0
// CHECK: return %[[DETACHED]], %[[B]], %[[C]]
func.func @forward(%x: !x, %table: !x {prim.port = #prim.port<buffer "table">}) -> (!x, !x, !x) {
  %y:3 = aten.grad_mode false {
    %a = aten.call "aten::neg"(%x) : (!x) -> !x
    %b = aten.call "aten::neg"(%table) : (!x) -> !x
    %c = aten.grad_mode true {
      %c = aten.call "aten::neg"(%x) : (!x) -> !x
      aten.yield %c : !x
    } : !x
    aten.yield %a, %b, %c : !x, !x, !x
  } : !x, !x, !x
  return %y#0, %y#1, %y#2 : !x, !x, !x
}
