// RUN: tcc-opt %s --tcc-functionalize -o %t.once
// RUN: tcc-opt %s --tcc-fake-prop --tcc-functionalize --tcc-functionalize -o %t.twice
// RUN: diff %t.once %t.twice && FileCheck %s < %t.twice

!n = !aten.tensor<[], i64>

// CHECK:     -> (!prim.tensor<[], i64> {prim.port = #prim.port<update "calls", of = buffer>}) {
// CHECK:     prim.add
// CHECK-NOT: prim.add
func.func @forward(%n: !n {prim.port = #prim.port<buffer "calls">}) {
  aten.call "aten::add_.Tensor"(%n, 1) : (!n) -> !n
  return
}
