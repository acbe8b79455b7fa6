// RUN: tcc %s --mode=grad --arch=sm_80 --report=%t.json
// RUN: python3 -m json.tool %t.json > /dev/null
// RUN: FileCheck %s < %t.json

// CHECK:      "version": 1,
// CHECK-NEXT: "mode": "grad",
// CHECK:      "launches": 2,
// CHECK-NEXT: "library_calls": 2,
// CHECK-NEXT: "copies": 0,
// CHECK-NEXT: "distinct_kernels": 2,
// CHECK-NEXT: "spill_bytes": 0,
// CHECK-NEXT: "kernel_bytes": {{[1-9]}}
// CHECK-NEXT: "library_bytes": 5632,
// CHECK:      "matmul_flops": 8192,
// CHECK-NEXT: "fp8_matmuls": 0,
// CHECK-NEXT: "collectives": 0,
// CHECK-NEXT: "collective_bytes": 0,
// CHECK-NEXT: "bytes_to_host": 0,
// CHECK-NEXT: "bytes_to_device": 0,
// CHECK-NEXT: "saved_bytes": 256,
// CHECK-NEXT: "peak_bytes":

// CHECK:      "saved": [
// CHECK:        "shape": [4, 16],
// CHECK-NEXT:   "bytes": 256,
// CHECK-NEXT:   "reason": "{{.+}}",

// CHECK:      "steps": [
// CHECK:        "entry": "forward",
// CHECK-NEXT:   "kind": "matmul",
// CHECK:        "a \"b\".py:3"
// CHECK:        "entry": "forward",
// CHECK-NEXT:   "kind": "loop",
// CHECK-NEXT:   "kernel":
// CHECK-NEXT:   "bytes": {{[1-9]}}
// CHECK-NEXT:   "instructions": {{[1-9]}}
// CHECK-NEXT:   "registers": {{[1-9]}}
// CHECK-NEXT:   "occupancy": 1,
// CHECK-NEXT:   "notes": [
// CHECK:        "a \"b\".py:4"
// CHECK:        "modules": [
// CHECK-NEXT:   "layers.0"
// CHECK:        "entry": "backward",
!x = !prim.tensor<[4, 32], f32>
!w = !prim.tensor<[32, 16], f32>
!y = !prim.tensor<[4, 16], f32>
func.func @forward(%x: !x {prim.port = #prim.port<input "x">}, %w: !w) -> !y {
  %product = prim.matmul %x, %w : (!x, !w) -> !y loc("a \22b\22.py":3:0)
  %y = prim.sin %product : !y loc("layers.0"("a \22b\22.py":4:0))
  return %y : !y
}
