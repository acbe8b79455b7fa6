// --emit=ptx shows the oldest architecture's PTX, which all the others and later ones can run.
// RUN: tcc %s --emit=ptx | FileCheck %s -DARCH=sm_80
// RUN: tcc %s --emit=ptx --arch=sm_90,sm_86 | FileCheck %s -DARCH=sm_86
// RUN: tcc %s --emit=ptx --arch=sm_90a | FileCheck %s -DARCH=sm_90
// RUN: tcc %s --emit=ptx --arch=sm_120 | FileCheck %s -DARCH=sm_90
// CHECK: .target [[ARCH]]{{$}}

// Each architecture gets one cubin, which records the flags that ptxas was given, and its own PTX.
// RUN: tcc %s -o %t.o --arch=sm_89,sm_80,sm_90a,sm_80
// RUN: llvm-strings %t.o | FileCheck %s --check-prefix=CUBIN --implicit-check-not=-arch
// CUBIN: -arch sm_80
// CUBIN: -arch sm_89
// CUBIN: -arch sm_90a
// CUBIN: .target sm_80
// CUBIN: .target sm_89
// CUBIN: .target sm_90

// RUN: tcc %s -o %t.o --arch=sm_90 --ptxas-unoptimized
// RUN: llvm-strings %t.o | FileCheck %s --check-prefix=UNOPTIMIZED
// UNOPTIMIZED: -O 0 -arch sm_90

!t = !prim.tensor<[8], f32>
func.func @forward(%x: !t) -> !t {
  %y = prim.exp %x : !t
  return %y : !t
}
