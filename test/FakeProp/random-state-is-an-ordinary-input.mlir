// RUN: tcc-opt %s --tcc-functionalize | FileCheck %s

!x = !aten.tensor<[8], f32>

// CHECK:      %[[STATE:[a-z0-9]*]]: !prim.tensor<[2], i64> {prim.port = #prim.port<random "random">}
// CHECK-SAME: <update "random", of = random>
// CHECK:      prim.random %[[STATE]] {draw = 0
// CHECK:      prim.random %[[STATE]] {draw = 1
// CHECK:      prim.constant(2
// CHECK:      %[[NEXT:.*]] = prim.add %[[STATE]],
// CHECK:      return %{{.*}}, %[[NEXT]]
func.func @forward(%x: !x) -> !x {
  %a = aten.call "aten::dropout"(%x, 0.5, true) : (!x) -> !x
  %b = aten.call "aten::dropout"(%a, 0.5, false) : (!x) -> !x
  %c = aten.call "aten::dropout"(%b, 0.5, true) : (!x) -> !x
  return %c : !x
}
