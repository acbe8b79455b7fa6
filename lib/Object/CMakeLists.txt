tcc_add_compiler_library(TccObject
  CustomOps.cpp
  EntryPoints.cpp
  Header.cpp
  Object.cpp
  Tables.cpp
  LINK TccTarget)
