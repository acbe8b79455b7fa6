// RUN: tcc-opt %s --split-input-file --verify-diagnostics

kernel.func @sizes inputs 0 bytes<0> {
  // expected-error @+1 {{needs a size for each of the variables or}}
  kernel.space row <[8]> vector_width 1 threads_per_reduction 1 {
  ^bb0:
  }
}

// -----

kernel.func @lanes inputs 0 bytes<0> {
  // expected-error @+1 {{needs a vector width that is a power of two and divides the last size}}
  kernel.space loop <[6]> vector_width 4 threads_per_reduction 1 {
  ^bb0:
  }
}

// -----

kernel.func @team inputs 0 bytes<0> {
  // expected-error @+1 {{cannot give one reduction this many threads: 2048}}
  kernel.space row <[8, 8]> vector_width 1 threads_per_reduction 2048 {
  ^bb0:
  }
}

// -----

kernel.func @reduction_in_a_loop inputs 0 bytes<0> {
  kernel.space loop <[8]> vector_width 1 threads_per_reduction 1 {
    %i = kernel.index <"i">
    // expected-error @+1 {{cannot be in a space of kind loop}}
    %sum = kernel.reduce sum %i : i64
  }
}

// -----

kernel.func @tensor_op inputs 0 bytes<0> {
  kernel.space loop <[8]> vector_width 1 threads_per_reduction 1 {
    // expected-error @+1 {{cannot be in a scalar body}}
    %one = prim.constant(1) : !prim.tensor<[], i64>
  }
}

// -----

// expected-error @+1 {{holds one space, or two}}
kernel.func @no_space inputs 0 bytes<0> {
^bb0:
}

// -----

// expected-error @+1 {{takes buffers only, its inputs first}}
kernel.func @scalar_argument inputs 1 bytes<0> {
^bb0(%x: f32):
}

// -----

// expected-error @+1 {{has a last-block reduction that does not fit in one block}}
kernel.func @large_tail inputs 0 bytes<0> {
  kernel.space loop <[8]> vector_width 1 threads_per_reduction 1 {
  ^bb0:
  }
  kernel.space row <[9, 32]> vector_width 1 threads_per_reduction 32 {
  ^bb0:
  }
}

// -----

func.func @unknown_kernel() {
  // expected-error @+1 {{names no kernel}}
  kernel.launch @absent() : () -> ()
  return
}

// -----

kernel.func @fill inputs 0 bytes<0> {
^bb0(%out: !kernel.buffer<f32>):
  kernel.space loop <[8]> vector_width 1 threads_per_reduction 1 {
  ^bb0:
  }
}
func.func @wrong_element_type() {
  // expected-error @+1 {{does not match the buffers of @fill}}
  %y = kernel.launch @fill() : () -> !prim.tensor<[8], i32>
  return
}

// -----

kernel.func @twin inputs 0 bytes<0> {
  // expected-error @+1 {{must be a loop whose vectors pair up, to be unrolled}}
  kernel.space loop <[24]> vector_width 4 threads_per_reduction 1 attributes {unroll_distance = 8} {}
}

// -----

kernel.func @band inputs 0 bytes<0> {
  // expected-error @+1 {{must be rows of a constant length, to have a row tile}}
  kernel.space loop <[24]> vector_width 4 threads_per_reduction 1 attributes {row_tile = 8} {}
}

// -----

kernel.func @totals_without_a_band inputs 0 bytes<0> {
^bb0(%y: !kernel.buffer<f32>):
  kernel.space row <[8, 8]> vector_width 1 threads_per_reduction 8 {
    %one = arith.constant 1.0 : f32
    // expected-error @+1 {{needs a row tile}}
    kernel.accumulate sum %one into %y : f32 -> !kernel.buffer<f32>
  }
}

// -----

kernel.func @instances inputs 0 bytes<0> {
^bb0(%x: !kernel.buffer<f32>, %y: !kernel.buffer<i32>):
  // expected-error @+1 {{needs buffers of the same types in each instance}}
  kernel.space loop <[8]> vector_width 1 threads_per_reduction 1 attributes {instances = [array<i64: 0>, array<i64: 1>]} {}
}

// -----

kernel.func @instance_splits_a_vector inputs 0 bytes<0> {
^bb0(%x: !kernel.buffer<f32>, %y: !kernel.buffer<f32>):
  // expected-error @+1 {{whole vectors, and room, for each instance's size}}
  kernel.space loop <[8]> vector_width 4 threads_per_reduction 1
      attributes {instances = [array<i64: 0>, array<i64: 1>], instance_sizes = array<i64: 8, 6>} {}
}
