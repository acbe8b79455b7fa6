// RUN: tcc-opt %s --tcc-functionalize | FileCheck %s

!rows = !aten.tensor<[2, 3], f32>
!columns = !aten.tensor<[2, 3], f32, strides [1, 2]>
!flat = !aten.tensor<[6], f32>

// Only the reshape of the contiguous tensor is a view.
// CHECK: -> (!prim.tensor<[2, 3], f32> {prim.port = #prim.port<update "arg0">}) {
func.func @forward(%a: !rows, %b: !columns) {
  %view = aten.call "aten::reshape"(%a, [-1]) : (!rows) -> !flat
  %copy = aten.call "aten::reshape"(%b, [-1]) : (!columns) -> !flat
  aten.call "aten::zero_"(%view) : (!flat) -> !flat
  aten.call "aten::zero_"(%copy) : (!flat) -> !flat
  return
}
