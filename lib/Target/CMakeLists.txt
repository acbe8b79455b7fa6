# The interface, which fusion, the planner and the object writer use, and what targets share.
tcc_list_sources(sources EXCEPT "^(Calls/|Cpu/|Cuda/|Toolchain)")
tcc_add_compiler_library(TccTarget ${sources} LINK TccKernel)

# A target comes after all of those, and only the driver links it.
add_subdirectory(Calls)
tcc_list_sources(sources)
list(FILTER sources INCLUDE REGEX "^(Cuda/|Toolchain)")
tcc_add_compiler_library(TccCuda ${sources} LINK TccFusion TccPlanner TccTarget TccTransforms)
tcc_list_sources(sources)
list(FILTER sources INCLUDE REGEX ^Cpu/)
tcc_add_compiler_library(TccCpu ${sources} LINK TccCalls TccTarget TccTransforms)

cmake_path(GET CUDAToolkit_BIN_DIR PARENT_PATH toolkit)
set_source_files_properties(Toolchain.cpp PROPERTIES COMPILE_DEFINITIONS
  "TCC_BUILD_TOOLKIT=\"${toolkit}\";TCC_BUILD_LINKER=\"${CMAKE_C_COMPILER}\"")
