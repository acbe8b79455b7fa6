add_executable(tcc Main.cpp)
target_link_libraries(tcc PRIVATE TccCommandLine)
add_dependencies(tcc tcc_runtime tcc_runtime_shared tcc_sim)
