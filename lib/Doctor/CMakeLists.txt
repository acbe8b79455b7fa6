tcc_add_compiler_library(TccDoctor LINK TccDriver)
set_source_files_properties(SelfTest.cpp PROPERTIES COMPILE_DEFINITIONS
                                                    TCC_VERSION="${PROJECT_VERSION}")
