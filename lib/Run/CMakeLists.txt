# `tcc run` reaches the runtime through the library that it loads, and holds no copy of its own.
add_library(TccRun STATIC Api.cpp Profile.cpp Run.cpp)
target_link_libraries(TccRun PUBLIC TccFormats)
