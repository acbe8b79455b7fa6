// RUN: tcc-opt %s --split-input-file --tcc-fold-coordinates --tcc-simplify | FileCheck %s

// cumsum(diff(positions, prepend=-1) != 1) numbers the packed sequences, at a run-time length.
// CHECK-LABEL: func @positions_never_restart
// CHECK-NEXT:    %[[ZERO:.*]] = prim.constant(0 : i64)
// CHECK-NEXT:    return %[[ZERO]]
!one = !prim.tensor<[1], i64>
!t = !prim.tensor<["s0{1,131072,64}"], i64>
!longer = !prim.tensor<["s0{1,131072,64} + 1"], i64>
!flags = !prim.tensor<["s0{1,131072,64}"], bool>
func.func @positions_never_restart() -> !t {
  %positions = prim.iota {axis = 0} : !t
  %before = prim.constant(-1) : !one
  %both = prim.concat %before, %positions {axis = 0} : (!one, !t) -> !longer
  %next = prim.slice %both {axis = 0, start = #prim.expr<1>, step = 1} : (!longer) -> !t
  %last = prim.slice %both {axis = 0, start = #prim.expr<0>, step = 1} : (!longer) -> !t
  %step = prim.sub %next, %last : !t
  %one = prim.constant(1) : !t
  %restarts = prim.compare ne %step, %one : (!t, !t) -> !flags
  %counted = prim.convert %restarts : (!flags) -> !t
  %sequence = prim.cumulative sum %counted {axis = 0} : (!t) -> !t
  return %sequence : !t
}

// -----

// CHECK-LABEL: func @lookup_of_positions_is_a_slice
// CHECK-NEXT:    %[[ROWS:.*]] = prim.slice %arg0 {axis = 0 : i64, start = #prim.expr<1>, step = 1
// CHECK-NEXT:    return %[[ROWS]]
!i = !prim.tensor<[8], i64>
!table = !prim.tensor<[9, 4], f32>
!rows = !prim.tensor<[8, 4], f32>
func.func @lookup_of_positions_is_a_slice(%table: !table) -> !rows {
  %ones = prim.constant(1) : !i
  %positions = prim.cumulative sum %ones {axis = 0} : (!i) -> !i
  %checked = prim.check_index %positions {size = #prim.expr<9>} : !i
  %rows = prim.gather %table, %checked {axis = 0} : (!table, !i) -> !rows
  return %rows : !rows
}

// -----

// CHECK-LABEL: func @one_past_the_end_is_checked
// CHECK:         prim.check_index
!i = !prim.tensor<[8], i64>
func.func @one_past_the_end_is_checked() -> !i {
  %positions = prim.iota {axis = 0} : !i
  %checked = prim.check_index %positions {size = #prim.expr<7>} : !i
  return %checked : !i
}

// -----

// CHECK-LABEL: func @what_wraps_around_has_no_formula
// CHECK:         prim.compare ge
!i = !prim.tensor<[129], i64>
!narrow = !prim.tensor<[129], i8>
!flags = !prim.tensor<[129], bool>
func.func @what_wraps_around_has_no_formula() -> !flags {
  %positions = prim.iota {axis = 0} : !i
  %narrow = prim.convert %positions : (!i) -> !narrow
  %zero = prim.constant(0) : !narrow
  %positive = prim.compare ge %narrow, %zero : (!narrow, !narrow) -> !flags
  return %positive : !flags
}
