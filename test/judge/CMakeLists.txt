add_executable(library-judge LibraryJudge.cpp)
target_include_directories(library-judge PRIVATE ${PROJECT_SOURCE_DIR}/lib/Runtime)
target_include_directories(library-judge SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS}
                                                        ${CUDNN_INCLUDE_DIR} ${RapidJSON_INCLUDE_DIRS})
target_link_libraries(library-judge PRIVATE tcc_runtime)
