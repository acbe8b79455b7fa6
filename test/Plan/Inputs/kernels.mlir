// Planning looks only at what a kernel reads and writes, so these have no bodies.
kernel.func @map inputs 1 bytes<0> {
^bb0(%x: !kernel.buffer<f32>, %y: !kernel.buffer<f32>):
  kernel.space loop <[1]> vector_width 1 threads_per_reduction 1 {}
}
kernel.func @zip inputs 2 bytes<0> {
^bb0(%x: !kernel.buffer<f32>, %y: !kernel.buffer<f32>, %z: !kernel.buffer<f32>):
  kernel.space loop <[1]> vector_width 1 threads_per_reduction 1 {}
}
