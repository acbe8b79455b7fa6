tcc_add_dialect(Plan plan LINK TccKernel)
add_dependencies(TccPlan TccPrimGenerated TccKernelGenerated)
