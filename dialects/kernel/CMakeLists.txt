tcc_add_dialect(Kernel kernel LINK TccPrim)
add_dependencies(TccKernel TccPrimGenerated)
