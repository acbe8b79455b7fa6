// Each value that goes through memory says why.
// RUN: tcc-opt %s --split-input-file --tcc-decompose --tcc-order-reductions --tcc-fuse | FileCheck %s

// CHECK-LABEL: func @product
// CHECK-NEXT:    notes = ["a matmul is a library call"]
!t = !prim.tensor<[8, 8], f32>
func.func @product(%x: !t) -> !t {
  %e = prim.exp %x : !t
  %y = prim.matmul %e, %e : (!t, !t) -> !t
  return %y : !t
}

// -----

// CHECK-LABEL: func @scan
// CHECK-NEXT:    notes = ["a scan is a kernel of its own"]
// CHECK-NEXT:    notes = ["the entry point returns it"]
!t = !prim.tensor<[8], f32>
func.func @scan(%x: !t) -> !t {
  %sums = prim.cumulative sum %x {axis = 0} : (!t) -> !t
  %y = prim.exp %sums : !t
  return %y : !t
}

// -----

// The second reduction is also too large to be a tail.
// CHECK-LABEL: func @rows_then_columns
// CHECK-NEXT:    notes = ["the two reduce over different dimensions"]
// CHECK-NEXT:    kernel.launch @column
!t = !prim.tensor<[64, 512, 8], f32>
!rows = !prim.tensor<[64, 512, 1], f32>
func.func @rows_then_columns(%x: !t) -> !prim.tensor<[1, 512, 1], f32> {
  %rows = prim.reduce max %x [2] : (!t) -> !rows
  %y = prim.reduce sum %rows [0] : (!rows) -> !prim.tensor<[1, 512, 1], f32>
  return %y : !prim.tensor<[1, 512, 1], f32>
}

// -----

// Repeating the sine for every row would cost more than storing it.
// CHECK-LABEL: func @costly_row_repeated
// CHECK-NEXT:    notes = ["the two have different numbers of elements"]
!row = !prim.tensor<[1, 8], f32>
!t = !prim.tensor<[64, 8], f32>
func.func @costly_row_repeated(%x: !row) -> !t {
  %s = prim.sin %x : !row
  %y = prim.broadcast %s : (!row) -> !t
  return %y : !t
}

// -----

// CHECK-LABEL: func @sum_of_another_row
// CHECK-NEXT:    notes = ["its reader needs other elements than the one at hand"]
!t = !prim.tensor<[8, 8], f32>
!column = !prim.tensor<[8, 1], f32>
!row = !prim.tensor<[1, 8], f32>
func.func @sum_of_another_row(%x: !t) -> !t {
  %sums = prim.reduce sum %x [1] : (!t) -> !column
  %row = prim.reshape %sums : (!column) -> !row
  %y = prim.broadcast %row : (!row) -> !t
  return %y : !t
}

// -----

// CHECK-LABEL: func @gathered
// CHECK-NEXT:    notes = ["it is read at places that depend on data"]
!t = !prim.tensor<[8], i64>
func.func @gathered(%x: !t) -> !t {
  %stored = prim.materialize %x : !t
  %y = prim.gather %stored, %x {axis = 0} : (!t, !t) -> !t
  return %y : !t
}

// -----

// CHECK-LABEL: func @product_on_another_path
// CHECK-NEXT:    notes = ["other work must come between it and its reader",
// CHECK-NEXT:    plan.matmul
// CHECK-NEXT:    kernel.launch
!t = !prim.tensor<[8, 8], f32>
!column = !prim.tensor<[8, 1], f32>
func.func @product_on_another_path(%x: !t) -> !column {
  %sums = prim.reduce sum %x [1] : (!t) -> !column
  %early = prim.add %sums, %sums : !column
  %p = prim.matmul %x, %early : (!t, !column) -> !column
  %y = prim.add %p, %sums : !column
  return %y : !column
}

// -----

// CHECK-LABEL: func @ten_reductions
// CHECK:         "the kernel would be too large"
!t = !prim.tensor<[8, 8], f32>
func.func @ten_reductions(%x: !t) -> !t {
  %a = prim.softmax %x {axis = 1} : (!t) -> !t
  %b = prim.softmax %a {axis = 1} : (!t) -> !t
  %c = prim.softmax %b {axis = 1} : (!t) -> !t
  %d = prim.softmax %c {axis = 1} : (!t) -> !t
  %y = prim.softmax %d {axis = 1} : (!t) -> !t
  return %y : !t
}
