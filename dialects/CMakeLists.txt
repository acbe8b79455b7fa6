add_subdirectory(aten)
add_subdirectory(prim)
add_subdirectory(kernel)
add_subdirectory(plan)

# Each include/tcc/FOLDER/Passes.td gives tcc/FOLDER/Passes.h.inc, with registerFOLDERPasses().
set(headers ${PROJECT_SOURCE_DIR}/include)
file(GLOB_RECURSE declarations CONFIGURE_DEPENDS RELATIVE ${headers} ${headers}/*/Passes.td)
foreach(declaration ${declarations})
  cmake_path(GET declaration PARENT_PATH folder)
  cmake_path(GET folder FILENAME group)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  set(LLVM_TARGET_DEFINITIONS ${headers}/${declaration})
  mlir_tablegen(${folder}/Passes.h.inc -gen-pass-decls -name ${group} -I${LLVM_INCLUDE_DIR})
endforeach()

# The interface through which those passes reach a target's library calls.
set(LLVM_TARGET_DEFINITIONS ${headers}/tcc/Analysis/CallLowering.td)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/tcc/Analysis)
mlir_tablegen(tcc/Analysis/CallLowering.h.inc -gen-op-interface-decls -I${LLVM_INCLUDE_DIR})
mlir_tablegen(tcc/Analysis/CallLowering.cpp.inc -gen-op-interface-defs -I${LLVM_INCLUDE_DIR})
add_public_tablegen_target(TccPassesGenerated)
