// RUN: tcc-opt %s --tcc-verify-plan --split-input-file --verify-diagnostics

!t = !prim.tensor<[128], f32>
plan.memory saved<0> temporaries<1024> library<0>
func.func @forward(%x: !t) {
  // expected-note @+1 {{the other buffer}}
  %a = plan.temporary at<0> : !t
  // expected-error @+1 {{may overlap another that is live in the workspace}}
  %b = plan.temporary at<256> : !t
  plan.copy %x into %a : !t -> !t
  plan.copy %x into %b : !t -> !t
  plan.copy %a into %x : !t -> !t
  return
}

// -----

// These are apart at the typical size, but not at the largest.
!t = !prim.tensor<["n{1,64,8}", 64], f32>
plan.memory saved<0> temporaries<65536> library<0>
func.func @forward(%x: !t) {
  // expected-note @+1 {{the other buffer}}
  %a = plan.temporary at<0> : !t
  // expected-error @+1 {{may overlap another that is live in the workspace}}
  %b = plan.temporary at<2048> : !t
  plan.copy %x into %a : !t -> !t
  plan.copy %a into %b : !t -> !t
  return
}

// -----

!t = !prim.tensor<[128], f32>
plan.memory saved<0> temporaries<512> library<0>
func.func @forward(%x: !t) {
  // expected-error @+1 {{may not fit in the workspace}}
  %a = plan.temporary at<256> : !t
  plan.copy %x into %a : !t -> !t
  return
}

// -----

!t = !prim.tensor<[128], f32>
plan.memory saved<0> temporaries<1024> library<0>
func.func @forward(%x: !t) {
  // expected-error @+1 {{offset 16 is not a multiple of 256}}
  %a = plan.temporary at<16> : !t
  plan.copy %x into %a : !t -> !t
  return
}

// -----

!t = !prim.tensor<[128], f32>
plan.memory saved<0> temporaries<512> library<0>
func.func @forward(%x: !t) {
  %a = plan.temporary at<0> : !t
  // expected-error @+1 {{reads a temporary before it is written}}
  plan.copy %a into %x : !t -> !t
  return
}

// -----

!t = !prim.tensor<[128], f32>
plan.memory saved<0> temporaries<0> library<0>
func.func @forward(%x: !t) {
  // expected-error @+1 {{writes input arg0 while it also uses it}}
  plan.copy %x into %x : !t -> !t
  return
}

// -----

!t = !prim.tensor<[128], f32>
plan.memory saved<0> temporaries<0> library<0>
// expected-error @+1 {{nothing writes output y}}
func.func @forward(%y: !t {prim.port = #prim.port<output "y">}) {
  return
}
