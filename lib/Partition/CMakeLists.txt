tcc_add_compiler_library(TccPartition LINK TccAutodiff TccPlanner TccTransforms Boost::headers)
