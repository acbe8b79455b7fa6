// Backward computes the sine, and the mask from its iota, again. CSE must not undo that.
// RUN: tcc %s --mode=train --emit=prim | tcc-opt --cse -o %t.mlir
// RUN: grep -c 'prim.sin ' %t.mlir | FileCheck %s --check-prefix=TWICE
// RUN: grep -c 'prim.compare.*tensor<.64, 64., i64>' %t.mlir | FileCheck %s --check-prefix=TWICE
// TWICE: {{^2$}}
!t = !prim.tensor<[64, 64], f32>
!i = !prim.tensor<[64, 64], i64>
func.func @forward(%x: !t {prim.port = #prim.port<input "x">},
                   %w: !t {prim.port = #prim.port<parameter "w", requires_grad = true>})
    -> !prim.tensor<[1, 1], f32> {
  %row = prim.iota {axis = 0} : !i
  %column = prim.iota {axis = 1} : !i
  %mask = prim.compare lt %row, %column : (!i, !i) -> !prim.tensor<[64, 64], bool>
  %sine = prim.sin %x : !t
  %scaled = prim.mul %sine, %w : !t
  %kept = prim.select %mask, %scaled, %x : (!prim.tensor<[64, 64], bool>, !t, !t) -> !t
  %loss = prim.reduce sum %kept [0, 1] : (!t) -> !prim.tensor<[1, 1], f32>
  return %loss : !prim.tensor<[1, 1], f32>
}
