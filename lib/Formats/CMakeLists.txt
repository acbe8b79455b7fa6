# The files that hold models and tensors. Like Support, this is also part of the runtime.
tcc_list_sources(sources)
add_library(TccFormatsObjects OBJECT ${sources})
set_target_properties(TccFormatsObjects PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_include_directories(TccFormatsObjects SYSTEM PUBLIC ${RapidJSON_INCLUDE_DIRS}
                                                           ${ZLIB_INCLUDE_DIRS})

add_library(TccFormats STATIC)
target_link_libraries(TccFormats PUBLIC TccFormatsObjects TccSupport)
