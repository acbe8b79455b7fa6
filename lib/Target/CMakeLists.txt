# The library calls also write their records, so they come after lib/Object.
add_subdirectory(Cuda/Calls)

tcc_list_sources(sources EXCEPT "^Cuda/Calls/")
tcc_add_compiler_library(TccTarget ${sources} LINK TccFusion TccPlanner)
cmake_path(GET CUDAToolkit_BIN_DIR PARENT_PATH toolkit)
set_source_files_properties(Toolchain.cpp PROPERTIES COMPILE_DEFINITIONS
  "TCC_BUILD_TOOLKIT=\"${toolkit}\";TCC_BUILD_LINKER=\"${CMAKE_C_COMPILER}\"")
