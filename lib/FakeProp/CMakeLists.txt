tcc_add_compiler_library(TccFakeProp LINK TccAten TccOps)
