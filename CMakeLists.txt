cmake_minimum_required(VERSION 3.25)
project(tcc VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "Compiles exported PyTorch models into object files for NVIDIA GPUs")

if(NOT PROJECT_IS_TOP_LEVEL)
  include(tools/cmake/Subproject.cmake)
  return()
endif()
enable_language(CXX)

option(TCC_BUILD_TESTS "Build the unit tests and configure lit" ON)
option(TCC_WERROR "Treat compiler warnings as errors" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_options(-Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers
                    $<$<BOOL:${TCC_WERROR}>:-Werror>)
include_directories(include)

include(tools/cmake/Dependencies.cmake)
include(tools/cmake/Libraries.cmake)
include(tools/cmake/Sanitized.cmake)

add_subdirectory(dialects)
add_subdirectory(lib)
add_subdirectory(tools/tcc)
add_subdirectory(tools/tcc-opt)
add_subdirectory(tools/package)
if(TCC_BUILD_TESTS)
  add_subdirectory(test)
endif()
