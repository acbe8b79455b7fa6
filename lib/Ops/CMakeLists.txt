tcc_add_compiler_library(TccOps LINK TccPrim TccSupport)
