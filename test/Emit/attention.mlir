// RUN: tcc-opt %s --tcc-emit-kernels | FileCheck %s

!bf16 = !kernel.buffer<bf16>

// The second batch starts 2^32 bytes in, so a block's corner takes 64 bits. Operands arrive by
// asynchronous copies, and the output leaves in 16-byte stores.
// CHECK: llvm.mlir.global external @far_dynamic() {{.*}} !llvm.array<0 x i8>
// CHECK-LABEL: gpu.func @far(
// CHECK:         %[[STRIDE:.*]] = arith.constant 4294967296 : i64
// CHECK:         arith.muli %{{.*}}, %[[STRIDE]] : i64
// CHECK:         nvvm.cp.async.shared.global {{.*}}, 16, cache = cg
// CHECK:         nvvm.ldmatrix
// CHECK:         nvvm.mma.sync
// CHECK:         llvm.store {{.*}} vector<4xi32>, !llvm.ptr<1>
kernel.func @far inputs 1 bytes<0> {
^bb0(%in: !bf16, %out: !bf16):
  kernel.attention forward <[2, 1, 1, 16, 16, 16, 16]> attributes {scale = 1.0, dropout = 0.0} {
    kernel.tensor query %in at<0> strides<[2147483648, 0, 16, 1]> : !bf16
    kernel.tensor key %in at<256> strides<[2147483648, 0, 16, 1]> : !bf16
    kernel.tensor value %in at<512> strides<[2147483648, 0, 16, 1]> : !bf16
    kernel.tensor output %out at<0> strides<[256, 0, 16, 1]> : !bf16
  }
}
