# Shared by the compiler and the runtime, so it uses neither LLVM nor MLIR. The runtime's libraries
# hold these objects too, and export none of them.
add_library(TccSupportObjects OBJECT
  Convert.cpp
  CudaSearch.cpp
  DType.cpp
  Files.cpp
  Json.cpp
  Printable.cpp
  PtxasFault.cpp
  SharedLibrary.cpp
  TensorLayout.cpp)
set_target_properties(TccSupportObjects PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_include_directories(TccSupportObjects SYSTEM PUBLIC ${RapidJSON_INCLUDE_DIRS})

add_library(TccSupport STATIC)
target_link_libraries(TccSupport PUBLIC TccSupportObjects ${CMAKE_DL_LIBS})
