# `tcc run` reaches the runtime through the library that it loads, and holds no copy of its own.
tcc_list_sources(sources)
add_library(TccRun STATIC ${sources})
target_link_libraries(TccRun PUBLIC TccFormats)
target_include_directories(TccRun SYSTEM PRIVATE ${RapidJSON_INCLUDE_DIRS})
