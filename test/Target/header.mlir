// RUN: rm -rf %t && mkdir %t && tcc %s --mode=grad -o %t/net.o --arch=sm_80
// RUN: FileCheck %s < %t/net.h
// RUN: echo '#include "net.h"' > %t/use.c
// RUN: %{cc} -Wextra -pedantic -c %t/use.c -o %t/use.o
// RUN: %{cc} -x c++ -std=c++11 -Wextra -pedantic -c %t/use.c -o %t/use.o

// CHECK:      #define NET_WORKSPACE_BYTES
// CHECK:      #define NET_SAVED_BYTES
// CHECK:      until backward: the parameters, `saved`, `image`.
// CHECK-NEXT: tcc_status net_forward(
// CHECK-NEXT:   net_model *model,
// CHECK-NEXT:   const float *image, /* f32[2, 4] */
// CHECK-NEXT:   float *scores, /* f32[2, 4], written */
// CHECK-NEXT:   void *saved,
// CHECK-NEXT:   tcc_stream stream);
// CHECK:      tcc_status net_backward(
// CHECK-NEXT:   net_model *model,
// CHECK-NEXT:   const float *image,
// CHECK-NEXT:   const float *grad_scores,
// CHECK-NEXT:   float *grad_image, /* f32[2, 4], written */
// CHECK-NEXT:   const void *saved,
// CHECK-NEXT:   tcc_stream stream);
!t = !prim.tensor<[2, 4], f32>
func.func @forward(%x: !t {prim.port = #prim.port<input "image", requires_grad = true>},
                   %w: !t {prim.port = #prim.port<parameter "w", requires_grad = true>})
    -> (!t {prim.port = #prim.port<output "scores">}) {
  %y = prim.mul %x, %w : !t
  return %y : !t
}
