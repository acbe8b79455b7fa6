// RUN: tcc-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{unknown attribute "prim.decomposed"}}
module attributes {prim.decomposed} {}

// -----

// expected-error @+1 {{prim.memory_price cannot be "high"}}
module attributes {prim.memory_price = "high"} {}

// -----

// expected-error @+1 {{prim.guards belongs on func.func}}
module attributes {prim.guards = []} {}

// -----

// expected-error @+1 {{prim.notes cannot hold 1}}
module attributes {prim.notes = ["fine", 1]} {}

// -----

// expected-error @+1 {{expected at least one rank}}
module attributes {prim.replicated = #prim.replication<fewest_ranks = 0, bucket_bytes = 1>} {}

// -----

// expected-error @+1 {{prim.port cannot be}}
func.func private @f(%x: !prim.tensor<[], f32> {prim.port = {name = "x", role = "input"}})

// -----

// expected-error @+1 {{the aliases of "w" must be strings}}
func.func private @f(%w: !prim.tensor<[], f32> {prim.port = #prim.port<parameter "w", aliases = [1]>})

// -----

module attributes {prim.stage = #prim.stage<decomposed>} {
  func.func @f(%x: !prim.tensor<[], f32>) {
    // expected-error @+1 {{cannot be in a program that is decomposed}}
    %y = prim.detach %x : !prim.tensor<[], f32>
    return
  }
}

// -----

kernel.func @k inputs 0 bytes<0> {
  // expected-error @+1 {{kernel.narrow belongs on kernel.func}}
  kernel.space loop <[1]> vector_width 1 threads_per_reduction 1 attributes {kernel.narrow} {}
}

// -----

// expected-error @+1 {{unknown attribute "aten.overlap"}}
func.func private @f(%x: !aten.tensor<[1], f32> {aten.overlap = "y"})
