// RUN: tcc-opt %s --split-input-file --tcc-arrange-attention --tcc-simplify --tcc-assign-layouts \
// RUN:   --tcc-fuse | FileCheck %s

// The output and the statistics are one launch, which reads slices in place and writes the order
// that the reader wants.
// CHECK-LABEL: func @forward
// CHECK-NEXT:    %[[R:.*]]:2 = kernel.launch @attention_0(%arg0)
// CHECK-NEXT:    return %[[R]]#0, %[[R]]#1
// CHECK:       kernel.attention forward <[1, 2, 2, 5, 5, 8, 8]>
// CHECK-NEXT:    query %arg0 at<0> strides<[0, 8, 32, 1]>
// CHECK-NEXT:    key %arg0 at<16> strides<[0, 8, 32, 1]>
// CHECK:         output %arg1 at<0> strides<[0, 8, 16, 1]>
!both = !prim.tensor<[1, 4, 5, 8], bf16>
!t = !prim.tensor<[1, 2, 5, 8], bf16>
!inner = !prim.tensor<[1, 5, 2, 8], bf16>
!rows = !prim.tensor<[1, 2, 5, 2], f32>
func.func @forward(%x: !prim.tensor<[1, 5, 4, 8], bf16>) -> (!inner, !rows) {
  %heads = prim.transpose %x {order = array<i64: 0, 2, 1, 3>} : (!prim.tensor<[1, 5, 4, 8], bf16>) -> !both
  %q = prim.slice %heads {axis = 1, start = #prim.expr<0>, step = 1} : (!both) -> !t
  %k = prim.slice %heads {axis = 1, start = #prim.expr<2>, step = 1} : (!both) -> !t
  %o, %s = prim.attention %q, %k, %k {scale = 1.0} : (!t, !t, !t) -> (!t, !rows)
  %y = prim.transpose %o {order = array<i64: 0, 2, 1, 3>} : (!t) -> !inner
  return %y, %s : !inner, !rows
}

// -----

// Concatenated gradients go straight into one buffer, which the second launch completes. That of
// the key is unused, and is not computed.
// CHECK-LABEL: func @forward
// CHECK-NEXT:    %[[Q:.*]]:2 = kernel.launch @attention_0(%arg0, %arg1)
// CHECK-NEXT:    %[[ALL:.*]] = kernel.launch @attention_1(%arg0, %arg1, %[[Q]]#0, %[[Q]]#1)
// CHECK-NEXT:    return %[[ALL]]
// CHECK:       query_gradient %arg3 at<8> strides<[0, 80, 16, 1]>
// CHECK:       {overwrites = array<i64: 3>, partial = array<i64: 0>}
// CHECK:       kernel.attention key_value
// CHECK-NOT:   key_gradient
// CHECK:       value_gradient %arg4 at<0> strides<[0, 80, 16, 1]>
!t = !prim.tensor<[1, 2, 5, 8], f16>
!rows = !prim.tensor<[1, 2, 5, 2], f32>
!both = !prim.tensor<[1, 2, 5, 16], f16>
func.func @forward(%x: !t, %s: !rows) -> !both {
  %dq, %dk, %dv = prim.attention_backward %x, %x, %x output %x statistics %s gradient %x {scale = 1.0}
      : (!t, !t, !t, !t, !rows, !t) -> (!t, !t, !t)
  %y = prim.concat %dv, %dq {axis = 3} : (!t, !t) -> !both
  return %y : !both
}

// -----

// Rows that do not start at a multiple of 16 bytes are copied first. Unused statistics are not written.
// CHECK-LABEL: func @forward
// CHECK-NEXT:    %[[COPY:.*]] = kernel.launch @loop_0(%arg0)
// CHECK-NEXT:    kernel.launch @attention_1(%[[COPY]], %arg1)
// CHECK-NOT:     statistics
!rows = !prim.tensor<[1, 2, 5, 2], f32>
!t = !prim.tensor<[1, 2, 5, 8], f16>
func.func @forward(%x: !prim.tensor<[1, 2, 5, 16], f16>, %k: !t) -> !t {
  %q = prim.slice %x {axis = 3, start = #prim.expr<4>, step = 1} : (!prim.tensor<[1, 2, 5, 16], f16>) -> !t
  %o, %o_rows = prim.attention %q, %k, %k {scale = 1.0} : (!t, !t, !t) -> (!t, !rows)
  return %o : !t
}
