// RUN: tcc-opt %s --split-input-file --tcc-lower-control-flow --tcc-lower-control-flow \
// RUN:   --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @the_branch_not_taken_has_no_effect(
// CHECK-SAME:    %[[P:arg0]]: {{.*}}, %[[X:arg1]]: {{.*}}, %[[I:arg2]]: 
// CHECK:         %[[TAKEN:.*]] = prim.select %[[P]], %[[X]]
// CHECK:         %[[GUARDED:.*]] = prim.redirect %{{.*}}, %[[TAKEN]]
// CHECK:         %[[LOG:.*]] = prim.log %[[GUARDED]]
// CHECK:         %[[INDEX:.*]] = prim.select %[[P]], %[[I]]
// CHECK:         prim.check_index %[[INDEX]] {asserts,
// CHECK:         %[[Y:.*]] = prim.select %[[P]], %[[LOG]]
// CHECK:         return %[[Y]]
!t = !prim.tensor<[], f32>
!i = !prim.tensor<[], i64>
!p = !prim.tensor<[], bool>
func.func @the_branch_not_taken_has_no_effect(%p: !p, %input: !t, %index: !i) -> !t {
  %result = prim.if %p(%input, %index) : (!p, !t, !i) -> !t {
  ^bb0(%x: !t, %i: !i):
    %y = prim.log %x : !t
    %checked = prim.check_index %i {size = #prim.expr<1>, asserts} : !i
    prim.yield %y : !t
  } else {
  ^bb0(%x: !t, %i: !i):
    prim.yield %x : !t
  }
  return %result : !t
}

// -----

// CHECK-LABEL: @a_loop_is_rotated(
// CHECK:         %[[STARTS:.*]] = prim.compare lt %arg0, %arg1
// CHECK:         %[[LOOP:.*]]:2 = prim.while rotated(%[[STARTS]], %arg0) with(%arg1)
// CHECK-NEXT:    ^bb0
// CHECK-NEXT:      prim.condition
// CHECK-NEXT:    } do {
// CHECK-NEXT:    ^bb0
// CHECK-NEXT:      %[[NEXT:.*]] = prim.add
// CHECK-NEXT:      %[[AGAIN:.*]] = prim.compare lt %[[NEXT]]
// CHECK-NEXT:      prim.yield %[[AGAIN]], %[[NEXT]]
// CHECK:         return %[[LOOP]]#1
!i = !prim.tensor<[], i64>
!p = !prim.tensor<[], bool>
func.func @a_loop_is_rotated(%first: !i, %limit: !i) -> !i {
  %last = prim.while(%first) with(%limit) : (!i, !i) -> !i {
  ^bb0(%i: !i, %n: !i):
    %holds = prim.compare lt %i, %n : (!i, !i) -> !p
    prim.condition %holds, %i : !p, !i
  } do {
  ^bb0(%i: !i, %n: !i):
    %next = prim.add %i, %i : !i
    prim.yield %next : !i
  }
  return %last : !i
}

// -----

!t = !prim.tensor<[4], f32>
!p = !prim.tensor<[], bool>
func.func @custom_op_in_a_branch(%p: !p, %input: !t) -> !t {
  %result = prim.if %p(%input) : (!p, !t) -> !t {
  ^bb0(%x: !t):
    prim.yield %x : !t
  } else {
  ^bb0(%x: !t):
    // expected-error @+1 {{a custom op cannot be in a branch of cond, because both branches run}}
    %y = prim.custom "my::op"(%x) {names = ["x"], values = [unit]} : (!t) -> !t
    prim.yield %y : !t
  }
  return %result : !t
}
