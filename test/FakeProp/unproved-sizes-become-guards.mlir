// RUN: tcc-opt %s --tcc-functionalize | FileCheck %s
// CHECK:     prim.guards
// CHECK-SAME: rule = "arg0.size(0) > 2 (for model.py:3)"
// CHECK-SAME: rule = "arg0.size(0) != 1 (for model.py:4)"
// CHECK-SAME: rule = "arg0.size(0) == arg1.size(0) (for model.py:5)"
// CHECK-NOT: model.py:6)"

!x = !aten.tensor<["n{1,inf,5}"], f32>
!y = !aten.tensor<["m{1,inf,5}"], f32>
!s = !aten.tensor<[], f32>
func.func @forward(%x: !x, %y: !y) -> (!s, !x, !x, !s) {
  %third = aten.call "aten::select.int"(%x, 0, 2) : (!x) -> !s loc("model.py":3:0)
  %kept = aten.call "aten::squeeze"(%x) : (!x) -> !x loc("model.py":4:0)
  %sum = aten.call "aten::add.Tensor"(%x, %y) : (!x, !y) -> !x loc("model.py":5:0)
  %first = aten.call "aten::select.int"(%x, 0, 0) : (!x) -> !s loc("model.py":6:0)
  return %third, %kept, %sum, %first : !s, !x, !x, !s
}
