# How the libraries of the compiler are declared.

# MLIR's headers cost 25 s a file, so every library that uses them shares one precompiled header.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Precompiled.cpp CONTENT "")
add_library(TccMlir STATIC ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_precompile_headers(TccMlir PRIVATE ${PROJECT_SOURCE_DIR}/dialects/Precompiled.h)
target_include_directories(TccMlir PUBLIC ${PROJECT_SOURCE_DIR}/dialects)
target_include_directories(TccMlir SYSTEM PUBLIC ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS}
                                                 ${PROJECT_BINARY_DIR}/dialects)

# A program with the property TCC_STATIC_LLVM takes MLIR and LLVM from their archives. They are named
# as files, because Debian's static MLIR targets bring in the shared LLVM, which clashes at start.
file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
add_library(TccSharedLlvm INTERFACE)
target_link_libraries(TccSharedLlvm INTERFACE MLIR LLVM)
add_library(TccStaticLlvm INTERFACE)
target_link_libraries(TccStaticLlvm INTERFACE -Wl,--start-group ${archives} -Wl,--end-group
                                              ZLIB::ZLIB zstd)
target_link_libraries(TccMlir PUBLIC
  $<IF:$<BOOL:$<TARGET_PROPERTY:TCC_STATIC_LLVM>>,TccStaticLlvm,TccSharedLlvm>)

function(tcc_use_mlir target)
  target_link_libraries(${target} PUBLIC TccMlir)
  target_precompile_headers(${target} REUSE_FROM TccMlir)
  # Executables would default to -fPIE, which a header precompiled with -fPIC refuses.
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${target} PRIVATE -fPIC)
  # With Clang, the std::stable_sort of libstdc++ 12 warns about its own insides.
  target_compile_options(${target} PRIVATE -Wno-deprecated-declarations)
endfunction()

# tcc_list_sources(VARIABLE [EXCEPT REGEX]) lists the sources in this folder and below it.
function(tcc_list_sources variable)
  cmake_parse_arguments(ARG "" "EXCEPT" "" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  if(ARG_EXCEPT)
    list(FILTER sources EXCLUDE REGEX ${ARG_EXCEPT})
  endif()
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# tcc_add_compiler_library(NAME [SOURCES...] [LINK LIBRARIES...]) takes the whole folder by default.
function(tcc_add_compiler_library name)
  cmake_parse_arguments(ARG "" "" "LINK" ${ARGN})
  set(sources ${ARG_UNPARSED_ARGUMENTS})
  if(NOT sources)
    tcc_list_sources(sources)
  endif()
  add_library(${name} STATIC ${sources})
  tcc_use_mlir(${name})
  target_include_directories(${name} PRIVATE .)
  target_link_libraries(${name} PUBLIC ${ARG_LINK})
  add_dependencies(${name} TccPassesGenerated)
endfunction()

# tcc_add_dialect(NAME DIALECT [LINK LIBRARIES...]) generates NAME{Dialect,Ops,Types,
# Attrs,Enums,Interfaces}.{h,cpp}.inc from NAME.td and builds the library TccNAME.
function(tcc_add_dialect name dialect)
  set(LLVM_TARGET_DEFINITIONS ${name}.td)
  set(includes -I${PROJECT_SOURCE_DIR}/dialects -I${LLVM_INCLUDE_DIR})
  foreach(part "Dialect;dialect;-dialect=${dialect}" "Ops;op" "Enums;enum"
               "Types;typedef;-typedefs-dialect=${dialect}"
               "Attrs;attrdef;-attrdefs-dialect=${dialect}" "Interfaces;op-interface")
    list(POP_FRONT part suffix generator)
    # The generator of interfaces skips those of included files.
    if(suffix STREQUAL Interfaces AND EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/Interfaces.td)
      set(LLVM_TARGET_DEFINITIONS Interfaces.td)
    endif()
    mlir_tablegen(${name}${suffix}.h.inc -gen-${generator}-decls ${part} ${includes})
    mlir_tablegen(${name}${suffix}.cpp.inc -gen-${generator}-defs ${part} ${includes})
  endforeach()
  add_public_tablegen_target(Tcc${name}Generated)
  tcc_add_compiler_library(Tcc${name} ${ARGN})
  add_dependencies(Tcc${name} Tcc${name}Generated)
endfunction()
