// The report takes each kernel's registers and spills from ptxas, here a stand-in. It spills less
// when asked again with room for just one block, which is what the object must then hold.
// RUN: rm -rf %t && split-file %s %t && chmod +x %t/ptxas
// RUN: tcc %t/model.mlir --ptxas=%t/ptxas --report=%t/report.json
// RUN: FileCheck %s < %t/report.json

// CHECK: "spill_bytes": 32,
// CHECK: "kernels": [
// CHECK: "registers": 90,
// CHECK-NEXT: "occupancy": 0.5,
// CHECK-NEXT: "spill_bytes": 32,
// CHECK-NEXT: "shared_bytes": 512,

//--- ptxas
#!/bin/sh
# Called as: ptxas -v -arch sm_NN -o CUBIN PTX
echo cubin > "$5"
stores=400
grep -q "^.minnctapersm 1$" "$6" && stores=12
cat <<END
ptxas info    : Compiling entry function '$(sed -n 's/.*\.entry \(.*\)(.*/\1/p' "$6")' for '$3'
    8 bytes stack frame, $stores bytes spill stores, 20 bytes spill loads
ptxas info    : Used ${3#sm_} registers, used 1 barriers, 512 bytes smem, 368 bytes cmem[0]
END

//--- model.mlir
!t = !prim.tensor<[8], f32>
func.func @forward(%x: !t) -> !t {
  %y = prim.neg %x : !t
  return %y : !t
}
