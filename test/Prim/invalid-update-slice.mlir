// RUN: tcc-opt %s --split-input-file --verify-diagnostics

!base = !prim.tensor<[8, 4], f32>
!row = !prim.tensor<[2, 4], f32>
func.func @too_few_offsets(%base: !base, %row: !row) {
  // expected-error @+1 {{and an offset for each axis}}
  prim.update_slice %base, %row {axis = 0, offsets = #prim.exprs<[0]>} : (!base, !row) -> !base
  return
}

// -----

!base = !prim.tensor<[8, 4], f32>
!row = !prim.tensor<[2, 4], f32>
func.func @past_the_end(%base: !base, %row: !row) {
  // expected-error @+1 {{is not within}}
  prim.update_slice %base, %row {axis = 0, offsets = #prim.exprs<[7, 0]>} : (!base, !row) -> !base
  return
}

// -----

!base = !prim.tensor<[8, 4], f32>
func.func @start_is_no_index(%base: !base) {
  // expected-error @+1 {{the start}}
  prim.update_slice %base, %base, %base {axis = 0, offsets = #prim.exprs<[0, 0]>}
      : (!base, !base, !base) -> !base
  return
}
