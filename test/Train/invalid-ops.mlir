// RUN: tcc-opt %s --split-input-file --verify-diagnostics

!b = !kernel.buffer<f32>
// expected-error @+1 {{must be a loop, and name an input for each output}}
kernel.func @no_such_input inputs 1 bytes<0> attributes {overwrites = array<i64: 1>} {
^bb0(%w: !b, %x: !b):
  kernel.space loop <[8]> vector_width 4 threads_per_reduction 1 {}
}

// -----

!b = !kernel.buffer<f32>
// expected-error @+1 {{must be a loop, and name an input for each output}}
kernel.func @too_few inputs 1 bytes<0> attributes {overwrites = array<i64: 0>} {
^bb0(%w: !b, %x: !b, %y: !b):
  kernel.space loop <[8]> vector_width 4 threads_per_reduction 1 {}
}

// -----

!b = !kernel.buffer<f32>
// expected-error @+1 {{must be a loop, and name an input for each output}}
kernel.func @not_a_loop inputs 1 bytes<0> attributes {overwrites = array<i64: 0>} {
^bb0(%w: !b, %x: !b):
  kernel.space row <[8, 8]> vector_width 1 threads_per_reduction 1 {}
}

// -----

!b = !kernel.buffer<f32>
// expected-error @+1 {{equal buffers, and room, for each instance of its pack}}
kernel.func @uneven_buffers inputs 2 bytes<0> attributes {pack = array<i64: 8, 8>} {
^bb0(%w: !b, %x: !b, %y: !b):
  kernel.space loop <[8]> vector_width 4 threads_per_reduction 1 {}
}

// -----

!b = !kernel.buffer<f32>
// expected-error @+1 {{equal buffers, and room, for each instance of its pack}}
kernel.func @no_room inputs 2 bytes<0> attributes {pack = array<i64: 8, 12>} {
^bb0(%w: !b, %x: !b, %y: !b, %z: !b):
  kernel.space loop <[8]> vector_width 4 threads_per_reduction 1 {}
}

// -----

!b = !kernel.buffer<f32>
// expected-error @+1 {{equal buffers, and room, for each instance of its pack}}
kernel.func @splits_a_vector inputs 2 bytes<0> attributes {pack = array<i64: 8, 6>} {
^bb0(%w: !b, %x: !b, %y: !b, %z: !b):
  kernel.space loop <[8]> vector_width 4 threads_per_reduction 1 {}
}

// -----

!b = !kernel.buffer<f32>
// expected-error @+1 {{equal buffers, and room, for each instance of its pack}}
kernel.func @empty_pack inputs 1 bytes<0> attributes {pack = array<i64>} {
^bb0(%w: !b, %x: !b):
  kernel.space loop <[8]> vector_width 4 threads_per_reduction 1 {}
}
