// RUN: tcc-opt %s --tcc-choose-matmuls --split-input-file | FileCheck %s

// CHECK-LABEL: func @the_later_product_adds
// CHECK-NEXT:    %[[FIRST:.*]] = prim.matmul %arg0, %arg1 :
// CHECK-NEXT:    %[[BOTH:.*]] = prim.matmul %arg1, %arg0, %[[FIRST]] :
// CHECK-NEXT:    return %[[BOTH]]
!m = !prim.tensor<[8, 8], f32>
func.func @the_later_product_adds(%a: !m, %b: !m) -> !m {
  %first = prim.matmul %a, %b : (!m, !m) -> !m
  %second = prim.matmul %b, %a : (!m, !m) -> !m
  %sum = prim.add %second, %first : !m
  return %sum : !m
}

// CHECK-LABEL: func @term_that_is_not_in_memory
// CHECK:         prim.add
func.func @term_that_is_not_in_memory(%a: !m, %b: !m) -> !m {
  %term = prim.tanh %a : !m
  %product = prim.matmul %a, %b : (!m, !m) -> !m
  %sum = prim.add %term, %product : !m
  return %sum : !m
}

// CHECK-LABEL: func @product_with_another_reader
// CHECK:         prim.add
func.func @product_with_another_reader(%a: !m, %b: !m) -> (!m, !m) {
  %product = prim.matmul %a, %b : (!m, !m) -> !m
  %sum = prim.add %a, %product : !m
  return %sum, %product : !m, !m
}

// -----

// CHECK-LABEL: func @reduction_masks_the_padding
// CHECK:         prim.matmul {{.*}} {padded, split = 2 : i64} {{.*}} -> !prim.tensor<[1024, 50304], bf16>
// CHECK-NOT:     prim.slice
// CHECK-DAG:     prim.constant(50257 : i64)
// CHECK-DAG:     prim.constant(0xFFF0000000000000 : f64)
// CHECK:         %[[MASKED:.*]] = prim.select
// CHECK-NEXT:    prim.reduce max %[[MASKED]]
!x = !prim.tensor<[1024, 768], bf16>
!columns = !prim.tensor<[768, 50257], bf16>
!weight = !prim.tensor<[50257, 768], bf16>
!logits = !prim.tensor<[1024, 50257], bf16>
!wide = !prim.tensor<[1024, 50257], f32>
!y = !prim.tensor<[1024, 1], f32>
func.func @reduction_masks_the_padding(%x: !x, %weight: !weight) -> !y {
  %columns = prim.transpose %weight {order = array<i64: 1, 0>} : (!weight) -> !columns
  %logits = prim.matmul %x, %columns : (!x, !columns) -> !logits
  %wide = prim.convert %logits : (!logits) -> !wide
  %y = prim.reduce max %wide [1] : (!wide) -> !y
  return %y : !y
}
