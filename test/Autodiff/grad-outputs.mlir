// RUN: tcc %s --mode=grad --emit=prim -o %t && FileCheck %s --check-prefix=ALL < %t
// ALL: func @backward({{.*}}<output_gradient "output0">{{.*}}<output_gradient "output1", position = 1>
// ALL-NOT: output_gradient

// RUN: tcc %s --mode=grad --grad-outputs=1 --emit=prim -o %t && FileCheck %s --check-prefix=ONE < %t
// ONE:      func @backward(%arg0: !prim.tensor<[4], f32> {prim.port = #prim.port<output_gradient "output1", position = 1>}
// ONE-NEXT:   prim.neg %arg0
// ONE-NEXT:   return

// RUN: not tcc %s --mode=grad --grad-outputs=2 --emit=prim -o %t 2>&1 | FileCheck %s --check-prefix=DETACHED
// DETACHED: error: --grad-outputs names output 2, but only a float output that depends on

// RUN: not tcc %s --mode=grad --grad-outputs=0,3 --emit=prim -o %t 2>&1 | FileCheck %s --check-prefix=ABSENT
// ABSENT: error: --grad-outputs names output 3, which the model does not have

!t = !prim.tensor<[4], f32>
func.func @forward(%x: !t) -> (!t, !t, !t) {
  %a = prim.sin %x : !t
  %b = prim.neg %x : !t
  %c = prim.detach %x : !t
  return %a, %b, %c : !t, !t, !t
}
