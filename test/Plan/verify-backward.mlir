// RUN: tcc-opt %s --tcc-verify-plan --split-input-file --verify-diagnostics

!t = !prim.tensor<[128], f32>
plan.memory saved<512> temporaries<0> library<0>
func.func @forward(%x: !t) {
  %a = plan.saved "a" at<0> : !t
  plan.copy %x into %a : !t -> !t
  // expected-error @+1 {{overwrites saved value a, which backward reads}}
  plan.copy %x into %a : !t -> !t
  return
}

// -----

!t = !prim.tensor<[128], f32>
plan.memory saved<1024> temporaries<0> library<0>
func.func @forward(%x: !t) {
  // expected-note @+1 {{the other buffer}}
  %a = plan.saved "a" at<0> : !t
  // expected-error @+1 {{may overlap another that is live in the saved block}}
  %b = plan.saved "b" at<256> : !t
  plan.copy %x into %a : !t -> !t
  plan.copy %x into %b : !t -> !t
  return
}

// -----

!t = !prim.tensor<[128], f32>
plan.memory saved<512> temporaries<0> library<0>
func.func @forward(%x: !t) {
  // expected-error @+1 {{nothing writes saved value a}}
  %a = plan.saved "a" at<0> : !t
  return
}

// -----

!t = !prim.tensor<[128], f32>
plan.memory saved<512> temporaries<0> library<0>
func.func @forward(%x: !t) {
  %a = plan.saved "a" at<0> : !t
  plan.copy %x into %a : !t -> !t
  return
}
func.func @backward(%x: !t) attributes {prim.entry = #prim.entry<backward, backward_of = @forward>} {
  %a = plan.saved "a" at<0> : !t
  // expected-error @+1 {{overwrites saved value a, which backward may only read}}
  plan.copy %x into %a : !t -> !t
  return
}

// -----

!t = !prim.tensor<[128], f32>
plan.memory saved<1024> temporaries<0> library<0>
func.func @forward(%x: !t) {
  %a = plan.saved "a" at<0> : !t
  plan.copy %x into %a : !t -> !t
  return
}
func.func @backward(%g: !t {prim.port = #prim.port<gradient "arg0">}) attributes {prim.entry = #prim.entry<backward, backward_of = @forward>} {
  // expected-error @+1 {{forward does not save a at this offset}}
  %a = plan.saved "a" at<512> : !t
  plan.copy %a into %g : !t -> !t
  return
}

// -----

!t = !prim.tensor<[128], f32>
plan.memory saved<0> temporaries<0> library<0>
func.func @forward(%x: !t, %z: !t) {
  // expected-error @+1 {{overwrites input arg0, which backward reads}}
  plan.copy %z into %x : !t -> !t
  return
}
func.func @backward(%x: !t, %g: !t {prim.port = #prim.port<gradient "arg0">}) attributes {prim.entry = #prim.entry<backward, backward_of = @forward>} {
  plan.copy %x into %g : !t -> !t
  return
}

// -----

!t = !prim.tensor<[128], f32>
plan.memory saved<512> temporaries<0> library<0>
func.func @forward(%x: !t) {
  %a = plan.saved "a" at<0> : !t
  plan.copy %x into %a : !t -> !t
  return
}
func.func @backward(%x: !t) attributes {prim.entry = #prim.entry<backward, backward_of = @forward>} {
  %a = plan.saved "a" at<0> : !t
  // expected-error @+1 {{overwrites input arg0, which backward may only read}}
  plan.copy %a into %x : !t -> !t
  return
}
