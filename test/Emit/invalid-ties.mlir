// RUN: tcc-opt %s --split-input-file --verify-diagnostics

!b = !kernel.buffer<f32>
// expected-error @+1 {{must name a different input, or -1, for each output}}
kernel.func @no_such_input inputs 1 bytes<0> attributes {overwrites = array<i64: 1>} {
^bb0(%w: !b, %x: !b):
  kernel.space loop <[8]> vector_width 4 threads_per_reduction 1 {}
}

// -----

!b = !kernel.buffer<f32>
// expected-error @+1 {{must name a different input, or -1, for each output}}
kernel.func @too_few inputs 1 bytes<0> attributes {overwrites = array<i64: 0>} {
^bb0(%w: !b, %x: !b, %y: !b):
  kernel.space loop <[8]> vector_width 4 threads_per_reduction 1 {}
}

// -----

!b = !kernel.buffer<f32>
// expected-error @+1 {{cannot overwrite input 0}}
kernel.func @reads_another_element inputs 1 bytes<0> attributes {overwrites = array<i64: 0>} {
^bb0(%old: !b, %new: !b):
  kernel.space loop <[8]> vector_width 1 threads_per_reduction 1 {
    %x = kernel.load %old <"7 - i"> : !b -> f32
    kernel.store %x, %new <"i"> : f32 -> !b
  }
}

// -----

!b = !kernel.buffer<f32>
// expected-error @+1 {{cannot overwrite input 0}}
kernel.func @reads_too_late inputs 1 bytes<0> attributes {overwrites = array<i64: 0>} {
^bb0(%old: !b, %new: !b):
  kernel.space loop <[8]> vector_width 1 threads_per_reduction 1 {
    %x = kernel.load %old <"i"> : !b -> f32
    kernel.store %x, %new <"i"> : f32 -> !b
    %y = kernel.load %old <"i"> : !b -> f32
  }
}

// -----

!b = !kernel.buffer<f32>
// expected-error @+1 {{cannot overwrite input 0}}
kernel.func @not_a_loop inputs 1 bytes<0> attributes {overwrites = array<i64: 0>} {
^bb0(%old: !b, %new: !b):
  kernel.space row <[8, 8]> vector_width 1 threads_per_reduction 1 {
    %x = kernel.load %old <"o"> : !b -> f32
    kernel.store %x, %new <"o"> : f32 -> !b
  }
}

// -----

!b = !kernel.buffer<f32>
// expected-error @+1 {{must overwrite an input with each partial output}}
kernel.func @partial_without_a_tie inputs 1 bytes<0> attributes {partial = array<i64: 0>} {
^bb0(%old: !b, %new: !b):
  kernel.space loop <[8]> vector_width 1 threads_per_reduction 1 {
  }
}
