// RUN: tcc-opt %s --split-input-file --tcc-fuse --verify-diagnostics

!t = !prim.tensor<[4], f32>
// expected-error @+1 {{run --tcc-decompose before fusion, which cannot take prim.silu}}
module {
  func.func @forward(%x: !t) -> !t {
    %y = prim.silu %x : !t
    return %y : !t
  }
}

// -----

!t = !prim.tensor<[4], f32>
// expected-error @+1 {{run --tcc-order-reductions before fusion}}
module {
  func.func @forward(%x: !t) -> !prim.tensor<[1], f32> {
    %y = prim.reduce sum %x [0] : (!t) -> !prim.tensor<[1], f32>
    return %y : !prim.tensor<[1], f32>
  }
}

// -----

!t = !prim.tensor<[4, 4], f32>
// expected-error @+1 {{run --tcc-assign-layouts before fusion}}
module {
  func.func @forward(%x: !t) -> !t {
    %r = prim.reverse %x {axis = 0} : (!t) -> !t
    %y = prim.matmul %r, %x : (!t, !t) -> !t
    return %y : !t
  }
}

// -----

!p = !prim.tensor<[], bool>
// expected-error @+1 {{run --tcc-lower-control-flow before fusion}}
module {
  func.func @forward(%p: !p) -> !p {
    %y = prim.while(%p) : (!p) -> !p {
    ^bb0(%x: !p):
      prim.condition %x, %x : !p, !p
    } do {
    ^bb0(%x: !p):
      prim.yield %x : !p
    }
    return %y : !p
  }
}
