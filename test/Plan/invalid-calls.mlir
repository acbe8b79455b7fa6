// RUN: tcc-opt %s --split-input-file --verify-diagnostics

!t = !prim.tensor<[1], f32>
func.func @outputs_and_results(%x: !t, %y: !t) {
  // expected-error @+1 {{cannot have both outputs and results}}
  %z = "plan.collective"(%x, %y)
      <{kind = "all_reduce", reduction = "sum", operandSegmentSizes = array<i32: 1, 1>}> : (!t, !t) -> !t
  return
}

// -----

!t = !prim.tensor<[1], f32>
func.func @bias_without_fallback(%x: !t) {
  // expected-error @+1 {{needs a fallback exactly when it has a bias}}
  %y = plan.matmul %x, %x, %x sizes<[1, 1, 1, 1]> lhs<[0, 1, 0]> rhs<[0, 1, 0]> flops<0> bytes<0>
      : !t, !t, !t -> !t
  return
}

// -----

!t = !prim.tensor<[1], f32>
func.func @three_sizes(%x: !t) {
  // expected-error @+1 {{needs four sizes, and three numbers in each layout}}
  %y = plan.matmul %x, %x sizes<[1, 1, 1]> lhs<[0, 1, 0]> rhs<[0, 1, 0]> flops<0> bytes<0> : !t, !t -> !t
  return
}

// -----

!t = !prim.tensor<[1], f32>
func.func @matmul_writes_nothing(%x: !t) {
  // expected-error @+1 {{needs one or two outputs}}
  plan.matmul %x, %x sizes<[1, 1, 1, 1]> lhs<[0, 1, 0]> rhs<[0, 1, 0]> flops<0> bytes<0> : !t, !t -> ()
  return
}

// -----

!t = !prim.tensor<[1], f32>
func.func @fallback_is_no_kernel(%x: !t) {
  // expected-error @+1 {{calls @fill, which is not a kernel}}
  %y = plan.matmul %x, %x, %x sizes<[1, 1, 1, 1]> lhs<[0, 1, 0]> rhs<[0, 1, 0]> flops<0> bytes<0>
      {fallback = @fill} : !t, !t, !t -> !t
  return
}

// -----

!t = !prim.tensor<[1], f32>
func.func @one_scale(%x: !t) {
  // expected-error @+1 {{two scales or none}}
  %y = plan.scaled_matmul(%x, %x, %x) sizes<[1, 1, 1]> : (!t, !t, !t) -> !t
  return
}

// -----

!t = !prim.tensor<[1], f32>
func.func @scaled_but_not_float8(%x: !t) {
  // expected-error @+1 {{needs float8 matrices and an output that fit its sizes}}
  %y = plan.scaled_matmul(%x, %x) sizes<[1, 1, 1]> : (!t, !t) -> !t
  return
}

// -----

!t = !prim.tensor<[1], f32>
func.func @no_weight(%x: !t) {
  // expected-error @+1 {{needs two inputs and one output}}
  %y = plan.convolution "output"(%x) input<[1, 1, 1]> weight<[1, 1, 1]> output<[1, 1, 1]>
      strides [1] padding [0] dilations [1] : (!t) -> !t
  return
}

// -----

!t = !prim.tensor<[1], f32>
func.func @two_inputs_one_output(%x: !t, %y: !t) {
  // expected-error @+1 {{needs an input, and one output for each}}
  plan.collective "all_reduce" by "sum"(%x, %x) into(%y) : (!t, !t) -> !t
  return
}

// -----

!t = !prim.tensor<[1], f32>
func.func @tensor_has_no_name(%x: !t) {
  // expected-error @+1 {{does not fit the signature of my::op}}
  %y = plan.custom "my::op"(%x) {names = [], values = [], signature = (!t) -> !t} : (!t) -> !t
  return
}
