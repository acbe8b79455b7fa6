tcc_add_dialect(Kernel kernel Attention.cpp AttentionTiling.cpp Kernel.cpp KernelOps.cpp
                Variant.cpp LINK TccPrim)
add_dependencies(TccKernel TccPrimGenerated)
