tcc_add_compiler_library(TccPlanner
  Buckets.cpp Loops.cpp Memory.cpp Plan.cpp Schedule.cpp Siblings.cpp Signature.cpp Verify.cpp
  LibraryWorkspace.cpp Waits.cpp
  LINK TccPlan)
# With Clang, the std::stable_sort of libstdc++ 12 warns about its own insides.
target_compile_options(TccPlanner PRIVATE -Wno-deprecated-declarations)
