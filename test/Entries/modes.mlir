// Both entries call an input x and a size n. Only the second has the parameter `shift`.

// RUN: tcc %s --mode=grad --emit=plan -o %t.mlir && FileCheck %s --check-prefix=GRAD < %t.mlir
// GRAD:     plan.memory @fit saved
// GRAD:     plan.memory @score saved
// GRAD:     func.func @fit({{.*}}"fit_n{1,8,4}"
// GRAD:     func.func @fit_backward({{.*}}#prim.entry<backward, backward_of = @fit>
// GRAD:     func.func @score({{.*}}"score_n{2,64,16}"{{.*}}prim.guards{{.*}}score_n
// GRAD:     func.func @score_backward({{.*}}#prim.entry<backward, backward_of = @score>

// RUN: tcc %s --mode=train --accumulate --emit=prim | FileCheck %s --check-prefix=TRAIN
// TRAIN:     func.func @fit({{.*}}#prim.entry<step>
// TRAIN:     func.func @fit_accumulate({{.*}}#prim.entry<accumulate>
// TRAIN:     func.func @score(
// TRAIN-NOT: optimizer.

// RUN: rm -rf %t && mkdir %t && tcc %t.mlir -o %t/net.o --arch=sm_80 --report=%t/report.json
// RUN: FileCheck %s --check-prefix=HEADER < %t/net.h
// RUN: echo '#include "net.h"' > %t/use.c && %{cc} -Wextra -pedantic -c %t/use.c -o %t/use.o
// HEADER:      net_fit_reserve(net_model *model, int64_t fit_n)
// HEADER:      until fit_backward:
// HEADER-NEXT: tcc_status net_fit(
// HEADER-NEXT:   net_model *model,
// HEADER-NEXT:   const float *x, /* f32[fit_n, 4] */
// HEADER-NEXT:   float *output0,
// HEADER-NEXT:   int64_t fit_n, /* at least 1, at most 8 */
// HEADER-NEXT:   void *saved,
// HEADER:      net_score_reserve(net_model *model, int64_t score_n)
// HEADER-NEXT:   const int64_t sizes[] = {0, score_n};
// HEADER-NEXT:   return tcc_model_reserve_entry(net_base(model), 2, sizes);
// HEADER:      tcc_status net_score(
// HEADER-NEXT:   net_model *model,
// HEADER-NEXT:   const float *x, /* f32[4, score_n] */
// HEADER-NEXT:   float *output0,
// HEADER-NEXT:   int64_t score_n, /* at least 2, at most 64 */
// HEADER-NEXT:   void *saved,

// RUN: FileCheck %s --check-prefix=REPORT < %t/report.json
// REPORT:      "fit.x": [4, 4]
// REPORT-NEXT: "score.x": [4, 16]
// REPORT:      "entries": [
// REPORT:      "name": "score_backward",
// REPORT-NEXT: "kind": "backward",
// REPORT-NEXT: "primary": "score",

// RUN: tcc inspect %t/net.o | FileCheck %s --check-prefix=INSPECT
// INSPECT-NOT: rule of fit
// INSPECT:     rule of score: x.size(1) is odd

!w = !prim.tensor<[4, 4], f32>
!rows = !prim.tensor<["n{1,8,4}", 4], f32>
!loss = !prim.tensor<[1, 1], f32>
func.func @fit(%x: !rows {prim.port = #prim.port<input "x">},
               %w: !w {prim.port = #prim.port<parameter "w", requires_grad = true>}) -> !loss {
  %y = prim.matmul %x, %w : (!rows, !w) -> !rows
  %loss = prim.reduce sum %y [0, 1] : (!rows) -> !loss
  return %loss : !loss
}

!columns = !prim.tensor<[4, "n{2,64,16}"], f32>
func.func @score(%x: !columns {prim.port = #prim.port<input "x">},
                 %w: !w {prim.port = #prim.port<parameter "w", requires_grad = true>},
                 %shift: !w {prim.port = #prim.port<parameter "shift", requires_grad = true>})
    -> !columns
    attributes {prim.guards = [#prim.guard<holds = <"n{2,64,16} mod 2">, rule = "x.size(1) is odd">]} {
  %shifted = prim.add %w, %shift : !w
  %y = prim.matmul %shifted, %x : (!w, !columns) -> !columns
  return %y : !columns
}
