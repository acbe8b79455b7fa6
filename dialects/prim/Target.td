class Prim_Figure<string summary> : AttrOrTypeParameter<"int64_t", summary>;

def Prim_TargetAttr : AttrDef<Prim_Dialect, "Target"> {
  let mnemonic = "target";
  let summary = "description of the hardware";
  let description = [{
    The module's `prim.target`: all that a pass may know of the hardware. The target called `name`
    makes it from `--arch`; a module without one gets the default target's. One plan serves all of
    `archs`, so a limit or a feature is that of the weakest. Rates and counts steer choices alone:
    with any values the program is right, though its sums may run in another order.
  }];
  let parameters = (ins
    StringRefParameter<"the target that compiles the program">:$name,
    AttrOrTypeParameter<"::mlir::ArrayAttr", "as in `--arch`; if empty, the default">:$archs,
    Prim_Figure<"processor cores, or a GPU's multiprocessors">:$cores,
    Prim_Figure<"the threads that keep a core busy">:$threads_per_core,
    Prim_Figure<"the widest load or store of one thread">:$vector_bytes,
    Prim_Figure<"32-bit registers that a core's threads share">:$registers_per_core,
    Prim_Figure<"the most of those that one thread may have">:$registers_per_thread,
    Prim_Figure<"fast memory that a kernel manages itself">:$shared_bytes_per_core,
    Prim_Figure<"the most of that for one block of threads">:$shared_bytes_per_block,
    Prim_Figure<"the cache that all cores share">:$cache_bytes,
    Prim_Figure<"the bandwidth of memory">:$gigabytes_per_second,
    Prim_Figure<"the loads that a core must have under way to reach it">:$bytes_in_flight_per_core,
    Prim_Figure<"the rate of a matmul of 8-bit floats">:$float8_gigaflops,
    Prim_Figure<"of 16-bit floats">:$half_gigaflops,
    Prim_Figure<"of wider floats">:$single_gigaflops,
    Prim_Figure<"what one more kernel or library call costs">:$launch_nanoseconds,
    Prim_Figure<"the scratch memory that a large matmul should get">:$matmul_workspace_bytes,
    Prim_Flag<"it multiplies float8 matrices">:$float8_matmul,
    Prim_Flag<"a matmul that applies GELU is faster than one and a kernel">:$fused_gelu);
  let assemblyFormat = "`<` struct(params) `>`";
  let genMnemonicAlias = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// The threads that keep every core busy, rounded up to a power of two.
    int64_t getThreadsToFill() const;
    int64_t getGigaflops(DType factors) const;
    /// The operations of a matmul that take as long as moving one byte.
    double getFlopsPerByte(DType factors) const;
    /// The same for the instructions of all threads together.
    double getInstructionsPerByte() const { return getFlopsPerByte(DType::F32) / 2; }
    /// The bytes whose move takes as long as a launch.
    int64_t getBytesPerLaunch() const;
    TargetAttr withArchs(::mlir::ArrayAttr archs) const;
  }];
}
