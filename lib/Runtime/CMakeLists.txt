# The runtime uses neither LLVM nor MLIR, and takes only headers from the CUDA toolkit.
add_library(TccRuntimeObjects OBJECT
            Api.cpp Blas.cpp BlasDescriptors.cpp Checkpoint.cpp Collectives.cpp Communicator.cpp
            CustomOps.cpp Device.cpp Dispatcher.cpp Dnn.cpp DnnDescriptors.cpp DnnPlanner.cpp
            Executor.cpp GraphCache.cpp Group.cpp Kernels.cpp Launcher.cpp Libraries.cpp
            LibraryLog.cpp LostTies.cpp Model.cpp NameMatching.cpp Products.cpp Program.cpp
            Rendezvous.cpp Replicas.cpp Secret.cpp Shortcuts.cpp State.cpp StepChecker.cpp
            StepTimer.cpp Trace.cpp WeightFit.cpp Weights.cpp WeightSource.cpp)
set_target_properties(TccRuntimeObjects PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_include_directories(TccRuntimeObjects SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS}
                                                            ${CUDNN_INCLUDE_DIR} ${NCCL_INCLUDE_DIR}
                                                            ${OPENSSL_INCLUDE_DIR})

add_library(tcc_runtime STATIC)
add_library(tcc_runtime_shared SHARED)
set_target_properties(tcc_runtime_shared PROPERTIES OUTPUT_NAME tcc_runtime)
foreach(library tcc_runtime tcc_runtime_shared)
  target_sources(${library} PRIVATE $<TARGET_OBJECTS:TccRuntimeObjects>
                                    $<TARGET_OBJECTS:TccSupportObjects>)
  target_include_directories(${library} INTERFACE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${library} PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
endforeach()

add_library(TccInspect STATIC Describe.cpp Survey.cpp)
target_link_libraries(TccInspect PUBLIC TccSupport tcc_runtime)
