// A tensor that one entry has under two names, and another under the second, is one piece of state.
// RUN: tcc %s --emit=prim | FileCheck %s
// CHECK: func.func @a({{.*}}{aliases = ["w"], name = "v", role = "buffer"}
// CHECK: func.func @b({{.*}}{aliases = ["w"], name = "v", role = "buffer"}{{.*}}{name = "v", of = "buffer", role = "update"}
!t = !prim.tensor<[4], f32>
func.func @a(%v: !t {prim.port = #prim.port<buffer "v", aliases = ["w"]>}) -> !t {
  %y = prim.exp %v : !t
  return %y : !t
}
func.func @b(%w: !t {prim.port = #prim.port<buffer "w">})
    -> (!t {prim.port = #prim.port<update "w", of = buffer>}) {
  %y = prim.neg %w : !t
  return %y : !t
}
