// RUN: tcc-opt %s --tcc-verify-plan --split-input-file --verify-diagnostics

!t = !prim.tensor<[4, 4], f32>
!b = !kernel.buffer<f32>
plan.memory saved<0> temporaries<0> library<0>
kernel.func @update inputs 2 bytes<0> attributes {overwrites = array<i64: 1>} {
^bb0(%gradient: !b, %old: !b, %new: !b):
  kernel.space loop <[16]> vector_width 1 threads_per_reduction 1 {}
}
func.func @step(%g: !t, %w: !t) {
  plan.launch @update(%g, %w) into(%w) : (!t, !t) -> (!t)
  // expected-error @+1 {{writes input arg0 while it also uses it}}
  plan.launch @update(%g, %w) into(%g) : (!t, !t) -> (!t)
  return
}

// -----

!t = !prim.tensor<[4, 4], f32>
plan.memory saved<0> temporaries<256> library<0>
func.func @step(%x: !t) {
  %sum = plan.temporary at<0> : !t
  // expected-error @+1 {{reads a temporary before it is written}}
  plan.matmul %x, %x plus %sum into %sum sizes<[1, 4, 4, 4]> lhs<[0, 4, 0]> rhs<[0, 4, 0]>
      flops<0> bytes<0> : !t, !t plus !t -> !t
  return
}

// -----

!t = !prim.tensor<[4, 4], f32>
!b = !kernel.buffer<f32>
plan.memory saved<0> temporaries<0> library<0>
kernel.func @part inputs 1 bytes<0> attributes {overwrites = array<i64: 0>, partial = array<i64: 0>} {
^bb0(%old: !b, %new: !b):
  kernel.space loop <[16]> vector_width 1 threads_per_reduction 1 {}
}
func.func @step(%x: !t, %y: !t) {
  // expected-error @+1 {{writes only a part of input arg1, which must also be its tied input}}
  plan.launch @part(%x) into(%y) : (!t) -> (!t)
  return
}
