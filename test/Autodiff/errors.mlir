// RUN: tcc-opt %s --split-input-file --tcc-differentiate --verify-diagnostics

!t = !prim.tensor<[4], f32>
// expected-error @+1 {{there is nothing to differentiate}}
module {
  func.func @forward(%x: !t) -> !t {
    %y = prim.detach %x : !t
    return %y : !t
  }
}

// -----

!t = !prim.tensor<[4], f32>
// expected-error @+1 {{this program was lowered for inference}}
module attributes {prim.stage = #prim.stage<decomposed>} {
  func.func @forward(%x: !t) -> !t {
    return %x : !t
  }
}

// -----

// expected-error @+1 {{the program has no forward entry}}
module {}
