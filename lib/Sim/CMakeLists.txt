function(tcc_configure_simulator target)
  target_include_directories(${target} PRIVATE .)
  target_include_directories(${target} SYSTEM PRIVATE ${CUDNN_HEADER_DIR} ${CUDAToolkit_INCLUDE_DIRS}
                                                      ${NCCL_INCLUDE_DIR})
endfunction()

# The only part that sees LLVM's headers.
tcc_list_sources(sources)
list(FILTER sources INCLUDE REGEX ^Translate/)
add_library(TccSimTranslate OBJECT ${sources})
tcc_configure_simulator(TccSimTranslate)
target_include_directories(TccSimTranslate SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_precompile_headers(TccSimTranslate PRIVATE Translate/Precompiled.h)

tcc_list_sources(sources EXCEPT "^Translate/|MpiTransport")
add_library(tcc_sim SHARED ${sources})
tcc_configure_simulator(tcc_sim)
target_include_directories(tcc_sim SYSTEM PRIVATE ${OpenBLAS_INCLUDE_DIRS})
target_precompile_headers(tcc_sim PRIVATE <algorithm> <deque> <map> <memory> <mutex> <span> <sstream>
                          <unordered_map> <vector>)
target_link_libraries(tcc_sim PRIVATE TccSimTranslate LLVM Boost::context ${OpenBLAS_LIBRARIES}
                                      ${CMAKE_DL_LIBS} Threads::Threads)
# The hooks run for every simulated access, whatever the build type. Contraction would change sums.
target_compile_options(tcc_sim PRIVATE -O2 -ffp-contract=off)
# Its own calls must not bind to a real driver in the same process. It stays loaded for its exit
# handler and its threads' state.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(tcc_sim PRIVATE
  LINKER:--version-script=${exports},-Bsymbolic,-z,nodelete,--no-undefined)
set_target_properties(tcc_sim PROPERTIES LINK_DEPENDS ${exports})

# A module of its own, so that only ranks under mpirun load Open MPI.
if(MPI_C_FOUND)
  add_library(tcc_sim_mpi MODULE Nccl/MpiTransport.cpp)
  target_compile_definitions(tcc_sim_mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_include_directories(tcc_sim_mpi PRIVATE .)
  target_link_libraries(tcc_sim_mpi PRIVATE MPI::MPI_C)
  add_dependencies(tcc_sim tcc_sim_mpi)
endif()
