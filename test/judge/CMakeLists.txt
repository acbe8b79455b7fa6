add_executable(library-judge LibraryJudge.cpp)
target_include_directories(library-judge PRIVATE ${PROJECT_SOURCE_DIR}/lib/Runtime)
target_include_directories(library-judge SYSTEM PRIVATE ${CUDNN_HEADER_DIR}
                                                        ${CUDAToolkit_INCLUDE_DIRS} ${RapidJSON_INCLUDE_DIRS})
target_link_libraries(library-judge PRIVATE tcc_runtime)

add_library(absent-driver MODULE AbsentDriver.cpp)
set_target_properties(absent-driver PROPERTIES PREFIX "" OUTPUT_NAME libcuda SUFFIX .so.1
                      CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/driver)
add_dependencies(library-judge absent-driver)
