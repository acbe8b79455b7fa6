// RUN: tcc-opt %s --split-input-file --tcc-differentiate --tcc-decompose --tcc-simplify --tcc-partition \
// RUN:   | FileCheck %s --implicit-check-not=reason

// CHECK-LABEL: module @elementwise_ops_are_recomputed
// CHECK:       func @backward
// CHECK:         prim.exp %arg0
!t = !prim.tensor<[64], f32>
module @elementwise_ops_are_recomputed {
  func.func @forward(%x: !t) -> !t {
    %e = prim.exp %x : !t
    %y = prim.sin %e : !t
    return %y : !t
  }
}

// -----

// CHECK-LABEL: module @product_is_saved_and_its_activation_is_not
// CHECK:         reason = "it is the result of a matmul"
// CHECK:       func @backward
// CHECK:         prim.erf
!t = !prim.tensor<[8, 8], f32>
module @product_is_saved_and_its_activation_is_not {
  func.func @forward(%x: !t) -> !t {
    %p = prim.matmul %x, %x : (!t, !t) -> !t
    %y = prim.gelu %p : !t
    return %y : !t
  }
}

// -----

// CHECK-LABEL: module @norm_saves_one_number_a_row
// CHECK:         [8, 1], f32> {prim.port = #prim.port<saved "saved0", reason = "it is the result of a reduction"
!t = !prim.tensor<[8, 64], f32>
module @norm_saves_one_number_a_row {
  func.func @forward(%x: !t) -> !t {
    %y = prim.normalize %x {axes = array<i64: 1>, epsilon = 1.0e-6} : (!t) -> !t
    return %y : !t
  }
}

// -----

// CHECK-LABEL: module @dropout_saves_its_mask
// CHECK:         bool> {prim.port = #prim.port<saved "saved0", reason = "it is cheaper to keep than what would recompute it"
// CHECK:       func @backward
// CHECK-NOT:     prim.random
!t = !prim.tensor<[64], f32>
!mask = !prim.tensor<[64], bool>
!state = !prim.tensor<[2], i64>
module @dropout_saves_its_mask {
  func.func @forward(%x: !t, %state: !state) -> !t {
    %u = prim.random %state {draw = 0} : (!state) -> !t
    %half = prim.constant(0.5) : !t
    %keep = prim.compare lt %u, %half : (!t, !t) -> !mask
    %y = prim.select %keep, %x, %half : (!mask, !t, !t) -> !t
    return %y : !t
  }
}

// -----

// CHECK-LABEL: module @overwritten_argument_is_saved
// CHECK:         reason = "forward overwrites it"
// CHECK:         return %{{.*}}, %{{.*}}, %arg1 :
// CHECK:       func @backward(%arg0: !prim.tensor<[64], f32> {prim.port = #prim.port<saved "saved0">},
// CHECK-NEXT:    prim.mul %arg1, %arg0
!t = !prim.tensor<[64], f32>
module @overwritten_argument_is_saved {
  func.func @forward(%x: !t, %scale: !t {prim.port = #prim.port<buffer "scale">})
      -> (!t, !t {prim.port = #prim.port<update "scale", of = buffer>}) {
    %y = prim.mul %x, %scale : !t
    %next = prim.exp %scale : !t
    return %y, %next : !t, !t
  }
}
