include "prim/ProgramPass.td"

def FusePass : ProgramPass<"tcc-fuse"> {
  let summary = "Group primitives into kernels and library calls";
  let description = [{
    Chooses the fusion roots, which are the values that go through memory, and merges them into
    kernels by the bytes and launches that this saves. Every other value is recomputed where it is
    used. Equal kernels are kept once.
  }];
  let dependentDialects = ["::tcc::kernel::KernelDialect"];
}
