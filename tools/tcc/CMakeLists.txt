add_executable(tcc Main.cpp)

# For machines without LLVM. It is built only on request.
add_executable(tcc-static EXCLUDE_FROM_ALL Main.cpp)
set_target_properties(tcc-static PROPERTIES TCC_STATIC_LLVM ON)
target_link_options(tcc-static PRIVATE LINKER:--gc-sections,--as-needed,--strip-all)

foreach(program tcc tcc-static)
  target_link_libraries(${program} PRIVATE TccCommandLine)
  add_dependencies(${program} tcc_runtime tcc_runtime_shared tcc_sim)
endforeach()
