# CPack reads this once for each kind of package.
if(CPACK_GENERATOR STREQUAL DEB)
  list(TRANSFORM CPACK_INSTALL_CMAKE_PROJECTS REPLACE "^ALL$" main)
endif()
