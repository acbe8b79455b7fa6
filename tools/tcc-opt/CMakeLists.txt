add_executable(tcc-opt Main.cpp)
tcc_use_mlir(tcc-opt)
target_link_libraries(tcc-opt PUBLIC TccNamedPipelines)
