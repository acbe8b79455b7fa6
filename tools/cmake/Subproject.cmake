# Under FetchContent or add_subdirectory. tcc builds in its own tree, with its own compiler and flags,
# since the enclosing project's need not suit MLIR.
include(${PROJECT_SOURCE_DIR}/tools/package/TccModels.cmake)

set(built ${PROJECT_SOURCE_DIR}/build)
set(products ${built}/bin/tcc ${built}/lib/libtcc_runtime.a ${built}/lib/libtcc_runtime.so)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS dialects/* include/* lib/* tools/cmake/* tools/tcc/*)
add_custom_command(
  OUTPUT built.stamp
  BYPRODUCTS ${products}
  COMMAND ${CMAKE_COMMAND} -E env TCC_NO_APT=1 ${PROJECT_SOURCE_DIR}/tools/dev build tcc
  COMMAND ${CMAKE_COMMAND} -E touch built.stamp
  DEPENDS ${sources}
  COMMENT "Building tcc"
  USES_TERMINAL VERBATIM)
add_custom_target(tcc-build DEPENDS built.stamp)

_tcc_import(${built}/bin/tcc ${built}/lib ${PROJECT_SOURCE_DIR}/include)
foreach(target tcc::tcc tcc::runtime tcc::runtime_shared)
  add_dependencies(${target} tcc-build)
endforeach()
