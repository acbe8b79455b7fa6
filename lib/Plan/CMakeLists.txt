tcc_add_compiler_library(TccPlanner
  LibraryWorkspace.cpp
  Loops.cpp
  Memory.cpp
  Plan.cpp
  Schedule.cpp
  Siblings.cpp
  Signature.cpp
  Verify.cpp
  Waits.cpp
  LINK TccPlan)
