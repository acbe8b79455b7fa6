// RUN: tcc-opt %s --split-input-file --verify-diagnostics | tcc-opt --split-input-file | FileCheck %s

!x = !aten.tensor<[2, "n{1,64,8}"], bf16, strides [1, 2], offset 4, device "meta">
// CHECK: !aten.tensor<[2, "n{1,64,8}"], bf16, strides [1, 2], offset 4, device "meta">
func.func @every_kind_of_argument(%x: !x) {
  // CHECK: "any"(%arg0, [none, %arg0], [], -3, true, none, a = 0xFFF0000000000000 : f64, b = [1.000000e-05 : f64, false], c = "f32")
  aten.call "any"(%x, [none, %x], [], -3, true, none, a = 0xFFF0000000000000 : f64,
                  b = [1.0e-5, false], c = "f32") : (!x, !x) -> ()
  return
}

// -----

// expected-error @+1 {{expected one stride for each size}}
!x = !aten.tensor<[2, 3], f32, strides [1]>

// -----

func.func @argument_of_no_known_kind() {
  // expected-error @+1 {{takes only tensors, numbers, bools, strings, none and lists of them}}
  aten.call "any"(a = {}) : () -> ()
  return
}

// -----

func.func @region_without_its_result() {
  // expected-error @+1 {{must give the types that its region returns}}
  %y = aten.grad_mode false {} : !aten.tensor<[], f32>
  return
}

// -----

func.func @autocast_to_integers() {
  // expected-error @+1 {{casts to a float type, not to "i32"}}
  aten.autocast("cpu", "i32", true) {}
  return
}

// -----

// expected-error @+1 {{a size does not fit in 64 bits}}
!x = !aten.tensor<[4294967296, 4294967296, 4], f32>

// -----

// expected-error @+1 {{the size -2 is negative}}
!x = !aten.tensor<[-2], f32>
