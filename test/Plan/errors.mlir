// RUN: tcc-opt %s --tcc-plan --split-input-file --verify-diagnostics

!t = !prim.tensor<[4], f32>
// expected-error @+1 {{cannot plan prim.exp; fuse the program first}}
module {
  func.func @forward(%x: !t) -> !t {
    %y = prim.exp %x : !t
    return %y : !t
  }
}

// -----

!t = !prim.tensor<[4], f32>
// expected-error @+1 {{forward does not save a}}
module {
  func.func @forward() {
    return
  }
  func.func @backward(%a: !t {prim.port = #prim.port<saved "a">}) attributes {prim.entry = #prim.entry<backward, backward_of = @forward>} {
    return
  }
}

// -----

func.func @forward(%x: !prim.tensor<[4], f32>, %y: !prim.tensor<[5], f32>) {
  // expected-error @+1 {{needs buffers of the same size}}
  plan.copy %x into %y : !prim.tensor<[4], f32> -> !prim.tensor<[5], f32>
  return
}
