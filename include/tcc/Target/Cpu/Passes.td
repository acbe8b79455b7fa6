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
    Option<"winograd", "winograd", "bool", "true", "Allow Winograd's algorithm">,
    Option<"packsWeights", "pack-weights", "bool", "true", "Allow packed copies of weights">
  ];
  let dependentDialects = ["::tcc::kernel::KernelDialect"];
}

def OrderCpuReductionsPass : ProgramPass<"tcc-order-cpu-reductions"> {
  let summary = "Fix the order of each reduction's arithmetic on a CPU";
  let description = [{
    Splits in two the long reductions that have too few results to share among threads. The parts
    follow from the sizes alone, so the number of threads changes no bit.
  }];
}
