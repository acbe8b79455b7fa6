# find_package(tcc) gives tcc_add_model, and the targets tcc::tcc, tcc::runtime and tcc::runtime_shared.
include(${CMAKE_CURRENT_LIST_DIR}/TccModels.cmake)
get_filename_component(tcc_PREFIX ${CMAKE_CURRENT_LIST_DIR}/../../.. REALPATH)
_tcc_import(${tcc_PREFIX}/bin/tcc-tensor ${tcc_PREFIX}/lib ${tcc_PREFIX}/include)
