// No name from a model, or of a file, can break the header or add code to it.
// RUN: rm -rf %t && mkdir %t && tcc %s -o "%t/2 nets.o" --arch=sm_80
// RUN: FileCheck %s < "%t/2 nets.h"
// RUN: echo '#include "2 nets.h"' > %t/use.c
// RUN: %{cc} -Wextra -pedantic -include complex.h -c %t/use.c -o %t/use.o
// RUN: %{cc} -x c++ -std=gnu++20 -Wextra -c %t/use.c -o %t/use.o

// CHECK:      tcc_status model_2_nets_forward(
// CHECK-NEXT:   model_2_nets_model *model,
// CHECK-NEXT:   const float *class_arg, /* f32[4], called class in the model */
// CHECK-NEXT:   const float *stream_2,
// CHECK-NEXT:   const float *i,
// CHECK-NEXT:   const float *int64_t_arg,
// CHECK-NEXT:   const float *a_b,
// CHECK-NEXT:   const float *a_b_2,
// CHECK-NEXT:   const float *arg,
// CHECK-NEXT:   float *error_x, /* f32[4], called *_ _#error x_ in the model, written */

// RUN: tcc %s -o %t/tcc.o --arch=sm_80 && FileCheck %s --check-prefix=RUNTIME < %t/tcc.h
// RUNTIME: model_tcc_create(
// RUN: tcc %s -o %t/a.o --name=Chosen --arch=sm_80 && FileCheck %s --check-prefix=NAME < %t/a.h
// NAME: Chosen_create(

!t = !prim.tensor<[4], f32>
func.func @forward(%x: !t {prim.port = #prim.port<input "class">},
                   %1: !t {prim.port = #prim.port<input "stream">},
                   %2: !t {prim.port = #prim.port<input "I">},
                   %3: !t {prim.port = #prim.port<input "int64_t">},
                   %4: !t {prim.port = #prim.port<input "a.b">},
                   %5: !t {prim.port = #prim.port<input "a_b">},
                   %6: !t {prim.port = #prim.port<input "图像">})
    -> (!t {prim.port = #prim.port<output "*/ \0A#error x\\">}) {
  %y = prim.neg %x : !t
  return %y : !t
}
