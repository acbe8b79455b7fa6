# Shared by the compiler and the runtime, so it uses neither LLVM nor MLIR. The runtime's libraries
# hold these objects too, and export none of them.
tcc_list_sources(sources)
add_library(TccSupportObjects OBJECT ${sources})
set_target_properties(TccSupportObjects PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_include_directories(TccSupportObjects SYSTEM PUBLIC ${RapidJSON_INCLUDE_DIRS})

add_library(TccSupport STATIC)
target_link_libraries(TccSupport PUBLIC TccSupportObjects ${CMAKE_DL_LIBS})
