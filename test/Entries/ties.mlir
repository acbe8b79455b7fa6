// A tensor that one entry has under two names, and another under the second, is one piece of state.
// RUN: tcc %s --emit=prim | FileCheck %s
// CHECK: func.func @a({{.*}}<buffer "v", aliases = ["w"]>
// CHECK: func.func @b({{.*}}<buffer "v", aliases = ["w"]>{{.*}}<update "v", of = buffer>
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
