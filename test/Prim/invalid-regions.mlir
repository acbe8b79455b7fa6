// RUN: tcc-opt %s --split-input-file --verify-diagnostics

!t = !prim.tensor<[4], f32>
!p = !prim.tensor<[], bool>
func.func @predicate(%x: !t) {
  // expected-error @+1 {{expected the predicate to be bool[], not f32[4]}}
  %y = prim.if %x(%x) : (!t, !t) -> !t {
  ^bb0(%a: !t):
    prim.yield %a : !t
  } else {
  ^bb0(%a: !t):
    prim.yield %a : !t
  }
  return
}

// -----

!t = !prim.tensor<[4], f32>
!p = !prim.tensor<[], bool>
func.func @arguments(%p: !p, %x: !t) {
  // expected-error @+1 {{the second region must take (f32[4])}}
  %y = prim.if %p(%x) : (!p, !t) -> !t {
  ^bb0(%a: !t):
    prim.yield %a : !t
  } else {
  ^bb0(%a: !t, %b: !t):
    prim.yield %a : !t
  }
  return
}

// -----

!t = !prim.tensor<[4], f32>
!p = !prim.tensor<[], bool>
func.func @foreign_op(%p: !p, %x: !t) {
  // expected-error @+1 {{the first region holds arith.constant, which is not a primitive}}
  %y = prim.if %p(%x) : (!p, !t) -> !t {
  ^bb0(%a: !t):
    %one = arith.constant 1 : i32
    prim.yield %a : !t
  } else {
  ^bb0(%a: !t):
    prim.yield %a : !t
  }
  return
}

// -----

!t = !prim.tensor<[4], f32>
!p = !prim.tensor<[], bool>
func.func @test_without_condition(%x: !t) {
  // expected-error @+1 {{the test region must end in a prim.condition of (bool[], f32[4])}}
  %y = prim.while(%x) : (!t) -> !t {
  ^bb0(%a: !t):
    prim.yield %a : !t
  } do {
  ^bb0(%a: !t):
    prim.yield %a : !t
  }
  return
}

// -----

!t = !prim.tensor<[4], f32>
!p = !prim.tensor<[], bool>
func.func @nothing_carried(%p: !p) {
  // expected-error @+1 {{expected at least one carried value}}
  prim.while() with(%p) : (!p) -> () {
  ^bb0(%a: !p):
    prim.condition %a : !p
  } do {
  ^bb0(%a: !p):
    prim.yield
  }
  return
}

// -----

!t = !prim.tensor<[4], f32>
!p = !prim.tensor<[], bool>
func.func @body_reads_the_condition(%p: !p, %x: !t) {
  // expected-error @+1 {{only its test may read that condition}}
  %y:2 = prim.while rotated(%p, %x) : (!p, !t) -> (!p, !t) {
  ^bb0(%c: !p, %a: !t):
    prim.condition %c, %c, %a : !p, !p, !t
  } do {
  ^bb0(%c: !p, %a: !t):
    prim.yield %c, %a : !p, !t
  }
  return
}

// -----

!t = !prim.tensor<[4], f32>
!p = !prim.tensor<[], bool>
func.func @missing_gradient(%x: !t) {
  // expected-error @+1 {{the backward region must end in a prim.yield of (f32[4])}}
  %y = prim.custom_vjp(%x) : (!t) -> !t {
  ^bb0(%a: !t):
    prim.yield %a : !t
  } backward {
  ^bb0(%a: !t, %b: !t, %g: !t):
    prim.yield
  }
  return
}

// -----

!t = !prim.tensor<[4], f32>
!p = !prim.tensor<[], bool>
func.func @gradient_of_a_bool(%p: !p) {
  // expected-error @+1 {{expected float elements, not bool}}
  %y = prim.custom_vjp(%p) : (!p) -> !p {
  ^bb0(%a: !p):
    prim.yield %a : !p
  } backward {
  ^bb0(%a: !p, %b: !p, %g: !p):
    prim.yield %g : !p
  }
  return
}

// -----

!t = !prim.tensor<[4], f32>
!p = !prim.tensor<[], bool>
func.func @no_result(%x: !t) {
  // expected-error @+1 {{expected at least one result}}
  prim.custom_vjp(%x) : (!t) -> () {
  ^bb0(%a: !t):
    prim.yield
  } backward {
  ^bb0(%a: !t):
    prim.yield %a : !t
  }
  return
}
