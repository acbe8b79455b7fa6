// RUN: tcc-opt %s --tcc-verify-plan --split-input-file --verify-diagnostics

!t = !prim.tensor<[4], f32>
plan.memory saved<0> temporaries<512> library<0>
func.func @forward(%x: !t) {
  %sum = plan.temporary at<0> : !t
  %copy = plan.temporary at<256> : !t
  plan.collective "all_reduce" by "sum"(%x) into(%sum) : (!t) -> (!t)
  // expected-error @+1 {{does not wait for a collective that may still be running}}
  plan.copy %sum into %copy : !t -> !t
  plan.wait ranks pending 0(%x, %sum) : !t, !t
  return
}

// -----

!t = !prim.tensor<[4], f32>
plan.memory saved<0> temporaries<256> library<0>
func.func @forward(%x: !t) {
  %sum = plan.temporary at<0> : !t
  plan.collective "all_reduce" by "sum"(%x) into(%sum) : (!t) -> (!t)
  // expected-error @+1 {{does not wait for a collective that may still be running}}
  return
}

// -----

// Otherwise another temporary could take the memory while NCCL writes it.
!t = !prim.tensor<[4], f32>
plan.memory saved<0> temporaries<256> library<0>
func.func @forward(%x: !t) {
  %sum = plan.temporary at<0> : !t
  plan.collective "all_reduce" by "sum"(%x) into(%sum) : (!t) -> (!t)
  // expected-error @+1 {{must keep every buffer of each collective that it ends}}
  plan.wait ranks pending 0(%x) : !t
  return
}

// -----

!t = !prim.tensor<[4], f32>
plan.memory saved<0> temporaries<256> library<0> host<256>
func.func @forward(%x: !t) {
  %home = plan.temporary at<0> {on_host} : !t
  %back = plan.temporary at<0> : !t
  plan.copy %x into %home : !t -> !t
  // expected-error @+1 {{does not wait for a copy that may still be running}}
  plan.copy %home into %back : !t -> !t
  plan.wait to_host pending 0(%x, %home) : !t, !t
  plan.wait to_device pending 0(%home, %back) : !t, !t
  return
}
