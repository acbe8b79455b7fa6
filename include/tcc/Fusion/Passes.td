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

def FuseEpiloguesPass : ProgramPass<"tcc-fuse-epilogues"> {
  let summary = "Run a loop on each tile of the product or convolution that it reads";
  let description = [{
    A loop that reads such a result element by element joins its epilogue. The result then stays
    out of memory, unless something else needs it. No bit changes.
  }];
}
