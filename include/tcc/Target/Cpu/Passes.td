include "prim/ProgramPass.td"

def DescribeCpuPass : ProgramPass<"tcc-describe-cpu"> {
  let summary = "Give the module the description of a CPU";
  let description = "Sets `prim.target`, as `--arch=cpu` does.";
}

def PrepareCpuCallsPass : ProgramPass<"tcc-prepare-cpu-calls"> {
  let summary = "Lay out convolutions for a CPU, and say which algorithms are allowed";
  let description = [{
    Puts the channels of every convolution last. An input with few channels is padded in memory, so
    that each row of the window is one run of neighbouring elements.
  }];
  let options = [
    Option<"winograd", "winograd", "bool", "true", "Allow Winograd's algorithm">
  ];
  let dependentDialects = ["::tcc::kernel::KernelDialect"];
}

def AllowPackedWeightsPass : ProgramPass<"tcc-allow-packed-weights"> {
  let summary = "Let the model keep a packed copy of each weight";
  let description = [{
    It does not if there are several entry points, and matrix-vector products read more than half of the
    weights, as in a language model. The copies would double its memory, and serve only the prefill.
  }];
  let dependentDialects = ["::tcc::kernel::KernelDialect"];
}

def OrderCpuReductionsPass : ProgramPass<"tcc-order-cpu-reductions"> {
  let summary = "Fix the order of each reduction's arithmetic on a CPU";
  let description = [{
    Splits in two the long reductions that have too few results to share among threads. The parts
    follow from the sizes alone, so the number of threads changes no bit.
  }];
}
