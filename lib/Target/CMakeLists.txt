tcc_add_compiler_library(TccTarget
  Arch.cpp CustomOps.cpp EntryPoints.cpp Float8.cpp Header.cpp Identifiers.cpp Machine.cpp Nvvm.cpp
  Object.cpp Ptx.cpp Ptxas.cpp Scratch.cpp Tables.cpp Toolchain.cpp Alignment.cpp Variants.cpp
  LINK TccEmit TccPlanner)

cmake_path(GET CUDAToolkit_BIN_DIR PARENT_PATH toolkit)
set_source_files_properties(Toolchain.cpp PROPERTIES COMPILE_DEFINITIONS
  "TCC_BUILD_TOOLKIT=\"${toolkit}\";TCC_BUILD_LINKER=\"${CMAKE_C_COMPILER}\"")
