// RUN: tcc-opt %s --tcc-separate-random-states --tcc-fuse | FileCheck %s

// One launch advances all the states, and every draw then runs the same kernel.
// CHECK:      %[[STATES:.*]]:4 = kernel.launch @{{.*}}(%arg0)
// CHECK-NEXT: kernel.launch @[[DRAW:.*]](%[[STATES]]#0)
// CHECK-NEXT: kernel.launch @[[DRAW]](%[[STATES]]#1)
// CHECK-NEXT: kernel.launch @[[DRAW]](%[[STATES]]#2)
// CHECK-NEXT: kernel.launch @[[DRAW]](%[[STATES]]#3)
!state = !prim.tensor<[2], i64>
!t = !prim.tensor<[64], f32>
func.func @forward(%state: !state) -> (!t, !t, !t, !t) {
  %a = prim.random %state {draw = 0} : (!state) -> !t
  %b = prim.random %state {draw = 1} : (!state) -> !t
  %c = prim.random %state {draw = 2} : (!state) -> !t
  %d = prim.random %state {draw = 3} : (!state) -> !t
  return %a, %b, %c, %d : !t, !t, !t, !t
}
