# The runtime uses neither LLVM nor MLIR, and takes only headers from the CUDA toolkit.
add_library(TccRuntimeObjects OBJECT
  Api.cpp
  CustomOps.cpp
  Dispatcher.cpp
  Executor.cpp
  Model.cpp
  Program.cpp
  State.cpp
  StepChecker.cpp
  Cuda/Blas.cpp
  Cuda/BlasDescriptors.cpp
  Cuda/Device.cpp
  Cuda/Dnn.cpp
  Cuda/DnnDescriptors.cpp
  Cuda/DnnPlanner.cpp
  Cuda/GraphCache.cpp
  Cuda/Kernels.cpp
  Cuda/Libraries.cpp
  Cuda/LibraryLog.cpp
  Cuda/Products.cpp
  Cuda/Shortcuts.cpp
  Cuda/StepTimer.cpp
  Cuda/Trace.cpp
  Distributed/Collectives.cpp
  Distributed/Communicator.cpp
  Distributed/Group.cpp
  Distributed/Launcher.cpp
  Distributed/Rendezvous.cpp
  Distributed/Replicas.cpp
  Distributed/Secret.cpp
  Weights/Checkpoint.cpp
  Weights/LostTies.cpp
  Weights/NameMatching.cpp
  Weights/WeightFit.cpp
  Weights/WeightSource.cpp
  Weights/Weights.cpp)
target_include_directories(TccRuntimeObjects PRIVATE .)
set_target_properties(TccRuntimeObjects PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_include_directories(TccRuntimeObjects SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS}
                                                            ${CUDNN_INCLUDE_DIR} ${NCCL_INCLUDE_DIR}
                                                            ${OPENSSL_INCLUDE_DIR})

add_library(tcc_runtime STATIC)
add_library(tcc_runtime_shared SHARED)
set_target_properties(tcc_runtime_shared PROPERTIES OUTPUT_NAME tcc_runtime)
foreach(library tcc_runtime tcc_runtime_shared)
  target_sources(${library} PRIVATE $<TARGET_OBJECTS:TccRuntimeObjects>
                                    $<TARGET_OBJECTS:TccFormatsObjects>
                                    $<TARGET_OBJECTS:TccSupportObjects>)
  target_include_directories(${library} INTERFACE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${library} PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
endforeach()

add_library(TccInspect STATIC Inspect/Describe.cpp Inspect/Survey.cpp)
target_include_directories(TccInspect PRIVATE .)
target_link_libraries(TccInspect PUBLIC TccSupport tcc_runtime)
