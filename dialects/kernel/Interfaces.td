#ifndef TCC_KERNEL_INTERFACES
#define TCC_KERNEL_INTERFACES

include "mlir/IR/Interfaces.td"

def Kernel_Builtin : OpInterface<"Builtin"> {
  let cppNamespace = "::tcc::kernel";
  let description = "A whole kernel that has an emitter of its own, and that nothing fuses with.";
  let methods = [
    InterfaceMethod<"Which one it is.", "::tcc::kernel::Kind", "getKind">,
    InterfaceMethod<"The size of its grid.", "::tcc::Expr", "getNumBlocks">,
    InterfaceMethod<"The size of a block.", "int64_t", "getNumThreads">,
    InterfaceMethod<"The dynamic shared memory that a launch needs.", "int64_t", "getSharedBytes">,
    InterfaceMethod<"The operations in its matmuls.", "::tcc::Expr", "getFlops">];
}

#endif
