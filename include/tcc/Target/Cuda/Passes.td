include "prim/ProgramPass.td"

def DescribeGpusPass : ProgramPass<"tcc-describe-gpus"> {
  let summary = "Give the module the description of some GPUs";
  let description = "Sets `prim.target`, as the `--arch` flag of `tcc` does.";
  let options = [ListOption<"archs", "archs", "std::string", "Such as sm_80,sm_90">];
}

def LayOutConvolutionsPass : ProgramPass<"tcc-lay-out-convolutions"> {
  let summary = "Put the channels of convolutions last, for the tensor cores";
  let description = [{
    Tensor cores read the channels of a pixel together. Given the other order, cuDNN would transpose
    each operand in its workspace. This applies to 16-bit convolutions.
  }];
  let options = [Option<"tf32", "tf32", "bool", "false", "Also to those in f32">];
}

def FuseGeluPass : ProgramPass<"tcc-fuse-gelu"> {
  let summary = "Let matmuls apply GELU";
  let description = [{
    Moves a tanh-GELU into the epilogue of the matmul that only it reads, if the target has
    `fused_gelu`. Tuning may also move one whose input is kept, and the gradient of one.
  }];
}

def ChooseCudnnPass : ProgramPass<"tcc-choose-cudnn"> {
  let summary = "Give attention and grouped matmuls to cuDNN, where tuning chose it";
  let description = "Without a `prim.tuning` it does nothing.";
}

def ArrangeAttentionPass : ProgramPass<"tcc-arrange-attention"> {
  let summary = "Let attention write what its readers would copy";
  let description = [{
    Chooses the layouts of attention's results, so that a transpose or a concatenation after it
    costs nothing. It changes no value.
  }];
}

def ChooseMatmulsPass : ProgramPass<"tcc-choose-matmuls"> {
  let summary = "Move sums into matmuls, and pad awkward ones";
  let description = [{
    Moves residual adds and bias gradients into the epilogues of matmuls, and pads large ones whose
    sizes would keep them from the fast algorithms. Both change roundings, so this runs before the
    partition.
  }];
  let options = [
    Option<"exactRounding", "exact-rounding", "bool", "false",
           "Change nothing, and keep later runs from doing so">
  ];
}

def OrderReductionsPass : ProgramPass<"tcc-order-reductions"> {
  let summary = "Fix the order of each reduction's arithmetic";
  let description = [{
    Splits in two the reductions and scans that would leave most of the GPU idle, and records the
    order of each one's arithmetic, so that fusion and recomputation change no bit.
  }];
  let dependentDialects = ["::tcc::kernel::KernelDialect"];
}

def FuseHorizontallyPass : ProgramPass<"tcc-fuse-horizontally"> {
  let summary = "Fuse independent launches horizontally";
  let description = [{
    Joins independent launches that are small, or alike and near each other, into one kernel whose
    thread blocks choose their work by their number.
  }];
}

def TuneStepsPass : ProgramPass<"tcc-tune-steps"> {
  let summary = "Apply the tuning to the steps of a plan";
  let description = [{
    Lists what tuning may choose for each step, and applies the module's `prim.tuning`: attention's
    tiles, the size of a block, and a library's algorithm. One more choice is for all kernels: whether
    each starts early, by programmatic dependent launch.
  }];
}

def AddVariantsPass : ProgramPass<"tcc-add-variants"> {
  let summary = "Specialize kernels for aligned and for moderate sizes";
  let description = [{
    Gives a kernel with dynamic sizes up to two variants: one for aligned sizes, where that widens
    an access, and one with 32-bit indices, where no range proves those enough.
  }];
}

def EmitKernelsPass : ProgramPass<"tcc-emit-kernels"> {
  let summary = "Replace the program with its kernels' GPU code";
  let description = [{
    Leaves a `gpu.module` with a function for each kernel, to read or to test the emitters.
  }];
}

def FuseProloguesPass : ProgramPass<"tcc-fuse-prologues"> {
  let summary = "Run a norm in the matrix-vector kernel that reads it";
  let description = [{
    Each block of a `kernel.matvec` computes the few rows for itself, in shared memory, while its first
    weights are on their way. That saves a launch, and changes no bit.
  }];
}
