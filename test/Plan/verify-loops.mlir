// RUN: tcc-opt %s --tcc-verify-plan --verify-diagnostics

// Unless plan.repeat keeps it, the next trip could find a temporary overwritten.
!t = !prim.tensor<[], bool>
plan.memory saved<0> temporaries<512> library<0>
func.func @forward(%x: !t) {
  %condition = plan.temporary at<0> : !t
  %outer = plan.temporary at<256> : !t
  plan.copy %x into %condition : !t -> !t
  plan.copy %x into %outer : !t -> !t
  plan.loop %condition : !t
  // expected-error @+1 {{plan.repeat does not keep it}}
  plan.copy %outer into %condition : !t -> !t
  plan.repeat %condition : !t
  return
}
