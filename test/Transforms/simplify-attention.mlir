// RUN: tcc-opt %s --tcc-simplify-attention --tcc-simplify | FileCheck %s

!x = !prim.tensor<[2, 4, 256, 16], bf16>
!rows = !prim.tensor<[2, 4, 256, 2], f32>
!index = !prim.tensor<[2, 1, 256, 256], i64>
!mask = !prim.tensor<[2, 1, 256, 256], bool>
!bias = !prim.tensor<[2, 1, 256, 256], bf16>
!padding = !prim.tensor<[2, 1, 1, 256], bool>

// CHECK-LABEL: func @layers_share_a_small_mask_and_its_tiles
// CHECK-NOT:     256, 256
// CHECK:         prim.reduce
// CHECK-NOT:     {{prim.reduce|256, 256}}
// CHECK:         prim.attention{{.*}} mask %arg1 tiles %[[TILES:[0-9]+]] {diagonal = #prim.expr<0>
// CHECK-NEXT:    prim.attention{{.*}} mask %arg1 tiles %[[TILES]] {diagonal = #prim.expr<0>
func.func @layers_share_a_small_mask_and_its_tiles(%x: !x, %padding: !padding) -> !x {
  %query = prim.iota {axis = 2} : !index
  %key = prim.iota {axis = 3} : !index
  %causal = prim.compare le %key, %query : (!index, !index) -> !mask
  %repeated = prim.broadcast %padding : (!padding) -> !mask
  %mask = prim.and %causal, %repeated : !mask
  %y, %y_rows = prim.attention %x, %x, %x mask %mask {scale = 1.0} : (!x, !x, !x, !mask) -> (!x, !rows)
  %z, %z_rows = prim.attention %y, %y, %y mask %mask {scale = 1.0} : (!x, !x, !x, !mask) -> (!x, !rows)
  return %z : !x
}

// CHECK-LABEL: func @a_learned_bias_leaves_its_mask
// CHECK-NEXT:    prim.attention{{.*}} bias %arg1 {diagonal = #prim.expr<-1>
func.func @a_learned_bias_leaves_its_mask(%x: !x, %learned: !bias) -> !x {
  %query = prim.iota {axis = 2} : !index
  %key = prim.iota {axis = 3} : !index
  %hidden = prim.compare ge %key, %query : (!index, !index) -> !mask
  %never = prim.constant(0xFFF0000000000000 : f64) : !bias
  %bias = prim.select %hidden, %never, %learned : (!mask, !bias, !bias) -> !bias
  %y, %y_rows = prim.attention %x, %x, %x bias %bias {scale = 1.0} : (!x, !x, !x, !bias) -> (!x, !rows)
  return %y : !x
}

// Large products would outweigh it, so it is no diagonal.
// CHECK-LABEL: func @a_finite_mask_stays
// CHECK:         prim.attention{{.*}} bias %{{[0-9]+}} tiles %{{[0-9]+}} {scale
func.func @a_finite_mask_stays(%x: !x) -> !x {
  %query = prim.iota {axis = 2} : !index
  %key = prim.iota {axis = 3} : !index
  %hidden = prim.compare gt %key, %query : (!index, !index) -> !mask
  %low = prim.constant(-65536.0) : !bias
  %zero = prim.constant(0.0) : !bias
  %bias = prim.select %hidden, %low, %zero : (!mask, !bias, !bias) -> !bias
  %y, %y_rows = prim.attention %x, %x, %x bias %bias {scale = 1.0} : (!x, !x, !x, !bias) -> (!x, !rows)
  return %y : !x
}

!long = !prim.tensor<[1, 1, "s0{1,131072,64}", 16], bf16>
!longRows = !prim.tensor<[1, 1, "s0{1,131072,64}", 2], f32>
!longIndex = !prim.tensor<[1, 1, "s0{1,131072,64}", "s0{1,131072,64}"], i64>
!longMask = !prim.tensor<[1, 1, "s0{1,131072,64}", "s0{1,131072,64}"], bool>

// CHECK-LABEL: func @causal_at_any_length
// CHECK-NEXT:    prim.attention{{.*}} %arg0 {diagonal = #prim.expr<0>
func.func @causal_at_any_length(%x: !long) -> !long {
  %query = prim.iota {axis = 2} : !longIndex
  %key = prim.iota {axis = 3} : !longIndex
  %mask = prim.compare ge %query, %key : (!longIndex, !longIndex) -> !longMask
  %y, %y_rows = prim.attention %x, %x, %x mask %mask {scale = 1.0}
      : (!long, !long, !long, !longMask) -> (!long, !longRows)
  return %y : !long
}

!heads = !prim.tensor<[2, 2, 256, 16], bf16>
!inner = !prim.tensor<[2, 2, 1, 256, 16], bf16>
!outer = !prim.tensor<[2, 1, 2, 256, 16], bf16>
!both = !prim.tensor<[2, 2, 2, 256, 16], bf16>

// CHECK-LABEL: func @neighbouring_heads_are_read_in_place
// CHECK-NEXT:    prim.attention{{.*}} %arg0, %arg1, %arg1
func.func @neighbouring_heads_are_read_in_place(%x: !x, %heads: !heads) -> !x {
  %apart = prim.reshape %heads : (!heads) -> !inner
  %repeated = prim.broadcast %apart : (!inner) -> !both
  %key = prim.reshape %repeated : (!both) -> !x
  %y, %y_rows = prim.attention %x, %key, %key {scale = 1.0} : (!x, !x, !x) -> (!x, !rows)
  return %y : !x
}

// CHECK-LABEL: func @alternating_heads_are_no_groups
// CHECK:         prim.broadcast
func.func @alternating_heads_are_no_groups(%x: !x, %heads: !heads) -> !x {
  %apart = prim.reshape %heads : (!heads) -> !outer
  %repeated = prim.broadcast %apart : (!outer) -> !both
  %key = prim.reshape %repeated : (!both) -> !x
  %y, %y_rows = prim.attention %x, %key, %key {scale = 1.0} : (!x, !x, !x) -> (!x, !rows)
  return %y : !x
}
