include "kernel/Product.td"
include "mlir/IR/SymbolInterfaces.td"

def Plan_Dialect : Dialect {
  let name = "plan";
  let cppNamespace = "::tcc::plan";
  let summary = "The host program: launches and library calls over buffers at fixed places";
  let description = [{
    Here a value is a buffer, which steps read and write in order. An entry point returns nothing.
    Its arguments are all the ports that it touches, outputs and gradients included, and it updates
    an input or a piece of state by writing to it.
  }];
  let dependentDialects = ["::tcc::kernel::KernelDialect"];
}

def Plan_Step : OpInterface<"Step"> {
  let cppNamespace = "::tcc::plan";
  let description = "Work for the device. Its operands are what it reads, then what it writes.";
  let methods = [InterfaceMethod<"", "unsigned", "getNumWrites", (ins), "", "return 1;">];
  let extraClassDeclaration = [{
    ::mlir::OperandRange getReads() { return (*this)->getOperands().drop_back(getNumWrites()); }
    ::mlir::OperandRange getWrites() { return (*this)->getOperands().take_back(getNumWrites()); }
  }];
}

class Plan_Op<string mnemonic, list<Trait> traits = []> : Op<Plan_Dialect, mnemonic, traits>;
class Plan_EntryOp<string mnemonic, list<Trait> traits = []>
    : Plan_Op<mnemonic, !listconcat([HasParent<"::mlir::func::FuncOp">], traits)>;

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

def Plan_MemoryOp : Plan_Op<"memory", [HasParent<"::mlir::ModuleOp">]> {
  let summary = "The sizes, in bytes, of the blocks that a call needs";
  let description = [{
    The workspace holds the temporaries, then the library's scratch space. `entry` is the forward or
    step that this is for, with its backward or accumulate. A program with only one leaves it out.
  }];
  let arguments = (ins Prim_ExprAttr:$saved, Prim_ExprAttr:$temporaries, Prim_ExprAttr:$library,
                       OptionalAttr<FlatSymbolRefAttr>:$entry);
  let assemblyFormat = [{
    ($entry^)? `saved` `` $saved `temporaries` `` $temporaries `library` `` $library attr-dict
  }];
  let extraClassDeclaration = "Expr getWorkspace() { return getTemporaries() + getLibrary(); }";
}

def Plan_TemporaryOp : Plan_EntryOp<"temporary"> {
  let summary = "A buffer in the workspace, live from the first step that uses it to the last";
  let arguments = (ins Prim_ExprAttr:$offset);
  let results = (outs Prim_Tensor:$result);
  let assemblyFormat = "`at` `` $offset attr-dict `:` qualified(type($result))";
}

def Plan_SavedOp : Plan_EntryOp<"saved"> {
  let summary = "A buffer in the saved block, which forward writes once and backward only reads";
  let arguments = (ins StrAttr:$label, Prim_ExprAttr:$offset, OptionalAttr<StrAttr>:$reason);
  let results = (outs Prim_Tensor:$result);
  let assemblyFormat = "$label `at` `` $offset attr-dict `:` qualified(type($result))";
}

//===----------------------------------------------------------------------===//
// Steps
//===----------------------------------------------------------------------===//

def Plan_LaunchOp : Plan_EntryOp<"launch", [Plan_Step, AttrSizedOperandSegments,
                                            DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs a kernel; see kernel.launch";
  let arguments = (ins FlatSymbolRefAttr:$kernel, Variadic<Prim_Tensor>:$inputs,
                       Variadic<Prim_Tensor>:$outputs, OptionalAttr<StrArrayAttr>:$notes);
  let assemblyFormat = [{
    $kernel `(` $inputs `)` `into` `(` $outputs `)` attr-dict `:` functional-type($inputs, $outputs)
  }];
  let extraClassDeclaration = "unsigned getNumWrites() { return getOutputs().size(); }";
}

def Plan_MatmulOp : Plan_EntryOp<"matmul", [Plan_Step, AttrSizedOperandSegments,
                                            DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Calls cuBLASLt; see kernel.matmul";
  let description = [{
    It adds to `sum`, or to the output itself if it `accumulates`. A `joined` product differs from the
    step before only in its weight, bias and output, and shares that step's call if those lie evenly.
  }];
  let arguments = !con((ins Prim_Tensor:$lhs, Prim_Tensor:$rhs, Optional<Prim_Tensor>:$bias,
                            Optional<Prim_Tensor>:$sum, Prim_Tensor:$output,
                            Optional<Prim_Tensor>:$factor_sum, Prim_ExprAttr:$flops,
                            Prim_ExprAttr:$bytes, UnitAttr:$joined),
                       Kernel_ProductAttributes);
  let assemblyFormat = [{
    $lhs `,` $rhs (`,` $bias^)? (`plus` $sum^)? `into` $output (`,` $factor_sum^)? `sizes` `` $sizes
    `lhs` `` $lhs_layout `rhs` `` $rhs_layout `flops` `` $flops `bytes` `` $bytes attr-dict `:`
    qualified(type($lhs)) `,` qualified(type($rhs)) (`,` qualified(type($bias))^)?
    (`plus` qualified(type($sum))^)? `->` qualified(type($output))
    (`,` qualified(type($factor_sum))^)?
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    unsigned getNumWrites() { return getFactorSum() ? 2 : 1; }
    /// How many calls of the library it adds, with state where the runtime puts it.
    int64_t getNumCalls() { return getJoined() ? 0 : getSplit() ? 2 : 1; }
    /// What the kernels `fallback` and `finish` are launched on.
    ::llvm::SmallVector<::mlir::Value> getFallbackBuffers();
    ::llvm::SmallVector<::mlir::Value> getFinishBuffers();
  }];
}

def Plan_ScaledMatmulOp : Plan_EntryOp<"scaled_matmul", [Plan_Step]> {
  let summary = "Calls cuBLASLt; see kernel.scaled_matmul";
  let arguments = (ins Prim_Tensor:$lhs, Prim_Tensor:$rhs, Variadic<Prim_Tensor>:$scales,
                       Prim_Tensor:$output, Prim_ExprsAttr:$sizes, UnitAttr:$fast);
  let assemblyFormat = "operands `sizes` `` $sizes attr-dict `:` type(operands)";
  let hasVerifier = 1;
  let extraClassDeclaration = "Expr getFlops() { return 2 * product(getSizes()); }";
}

def Plan_CollectiveOp : Plan_EntryOp<"collective", [Plan_Step, SameVariadicOperandSize]> {
  let summary = "Starts a kernel.collective on a second stream, after the steps before it";
  let description = [{
    Collectives run one after another. No other step may use an output, or write an input, before a
    plan.wait for it.
  }];
  let arguments = !con((ins Variadic<Prim_Tensor>:$inputs, Variadic<Prim_Tensor>:$outputs),
                       Kernel_CollectiveAttributes);
  let assemblyFormat = [{
    $kind `by` $reduction `(` $inputs `)` `into` `(` $outputs `)` attr-dict
    `:` functional-type($inputs, $outputs)
  }];
  let extraClassDeclaration = "unsigned getNumWrites() { return getOutputs().size(); }";
}

def Plan_WaitOp : Plan_EntryOp<"wait", [Plan_Step]> {
  let summary = "Later steps wait for all collectives so far but the last `pending`";
  let description = "It names the buffers of those that it ends, which keeps them live until now.";
  let arguments = (ins Variadic<Prim_Tensor>:$kept, Prim_IntAttr:$pending);
  let assemblyFormat = "`pending` $pending `(` $kept `)` attr-dict `:` type($kept)";
  let extraClassDeclaration = "unsigned getNumWrites() { return 0; }";
}

def Plan_CustomOp : Plan_EntryOp<"custom", [Plan_Step, AttrSizedOperandSegments]> {
  let summary = "Calls a C function that the user links; see prim.custom";
  let arguments = (ins Variadic<Prim_Tensor>:$inputs, Variadic<Prim_Tensor>:$outputs, StrAttr:$callee,
                       StrArrayAttr:$names, ArrayAttr:$values, TypeAttrOf<FunctionType>:$signature);
  let assemblyFormat = [{
    $callee `(` $inputs `)` `into` `(` $outputs `)` attr-dict `:` functional-type($inputs, $outputs)
  }];
  let extraClassDeclaration = "unsigned getNumWrites() { return getOutputs().size(); }";
}

def Plan_ConvolutionOp : Plan_EntryOp<"convolution", [Plan_Step]> {
  let summary = "Calls cuDNN; see kernel.convolution";
  let arguments = !con((ins Prim_Tensor:$first, Prim_Tensor:$second, Prim_Tensor:$destination),
                       Kernel_ConvolutionAttributes);
  let assemblyFormat = !strconcat("$first `,` $second `into` $destination ", Kernel_ConvolutionFormat, [{
    `:` qualified(type($first)) `,` qualified(type($second)) `->` qualified(type($destination))
  }]);
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    Expr getFlops();
    Expr getBytes();
  }];
}

def Plan_LoopOp : Plan_EntryOp<"loop", [Plan_Step]> {
  let summary = "Waits for the device, and unless the condition holds goes on after its plan.repeat";
  let arguments = (ins Prim_Tensor:$condition);
  let assemblyFormat = "$condition attr-dict `:` qualified(type($condition))";
  let extraClassDeclaration = "unsigned getNumWrites() { return 0; }";
}

def Plan_RepeatOp : Plan_EntryOp<"repeat", [Plan_Step]> {
  let summary = "Goes back to the nearest plan.loop that is still open";
  let description = "It names the buffers that the next trip needs, which keeps them live.";
  let arguments = (ins Variadic<Prim_Tensor>:$kept);
  let assemblyFormat = "$kept attr-dict `:` type($kept)";
  let extraClassDeclaration = "unsigned getNumWrites() { return 0; }";
}

def Plan_CopyOp : Plan_EntryOp<"copy", [Plan_Step]> {
  let summary = "Copies one buffer to another of the same size";
  let arguments = (ins Prim_Tensor:$input, Prim_Tensor:$output);
  let assemblyFormat = [{
    $input `into` $output attr-dict `:` qualified(type($input)) `->` qualified(type($output))
  }];
  let hasVerifier = 1;
}
