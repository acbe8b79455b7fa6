// RUN: tcc-opt %s --tcc-verify-functional --split-input-file --verify-diagnostics

// expected-error @+1 {{aten.call is not a primitive}}
module {
  func.func @forward() {
    aten.call "aten::zeros"([]) : () -> !aten.tensor<[], f32>
    return
  }
}

// -----

!x = !prim.tensor<[2], f32>
// expected-error @+1 {{'arg0' is updated twice}}
module {
  func.func @forward(%x: !x) -> (!x {prim.port = #prim.port<update "arg0">},
                                 !x {prim.port = #prim.port<update "arg0">}) {
    return %x, %x : !x, !x
  }
}

// -----

!x = !prim.tensor<[2], f32>
// expected-error @+1 {{the update of 'arg0' fits no argument}}
module {
  func.func @forward(%x: !x) -> (!x {prim.port = #prim.port<update "arg0", of = buffer>}) {
    return %x : !x
  }
}

// -----

!state = !prim.tensor<[2], i64>
// expected-error @+1 {{random numbers must come from a random argument that has an update}}
module {
  func.func @forward(%state: !state {prim.port = #prim.port<random "random">}) {
    %r = prim.random %state {draw = 0} : (!state) -> !prim.tensor<[4], f32>
    return
  }
}
