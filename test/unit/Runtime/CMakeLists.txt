add_library(TccSampleModel OBJECT Sample.cpp TrainingSample.cpp)

function(tcc_add_sample_library name model)
  add_library(${name} MODULE SampleLibrary.cpp)
  target_compile_definitions(${name} PRIVATE TCC_SAMPLE_MODEL=${model})
  target_link_libraries(${name} PRIVATE TccSampleModel "$<LINK_LIBRARY:WHOLE_ARCHIVE,tcc_runtime>")
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endfunction()
tcc_add_sample_library(TccSampleLibrary sampleModel)
tcc_add_sample_library(TccTrainingLibrary trainingModel)

tcc_add_unit_test(runtime EntriesTest.cpp FailureTest.cpp GraphTest.cpp MatmulTest.cpp ModelTest.cpp
                  RunTest.cpp TrainingTest.cpp WeightsTest.cpp
                  LINK TccSampleModel TccTestFiles TccRun tcc_runtime tcc_sim)
target_include_directories(runtime-test PRIVATE ${PROJECT_SOURCE_DIR}/lib/Runtime)
target_include_directories(runtime-test SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_definitions(runtime-test PRIVATE
                           TCC_SAMPLE_LIBRARY="$<TARGET_FILE:TccSampleLibrary>"
                           TCC_TRAINING_LIBRARY="$<TARGET_FILE:TccTrainingLibrary>")
add_dependencies(runtime-test TccSampleLibrary TccTrainingLibrary tcc_sim)

# For `tools/dev sanitize`. The simulator switches stacks, and is not instrumented.
foreach(sanitizers address,undefined thread)
  string(REGEX MATCH "^[a-z]+" kind ${sanitizers})
  tcc_add_sanitized_copy(TccRuntime-${kind} ${sanitizers} TccRuntimeObjects TccFormatsObjects
                         TccSupportObjects TccRun)
  add_executable(runtime-${kind} EXCLUDE_FROM_ALL $<TARGET_OBJECTS:runtime-test>)
  target_link_libraries(runtime-${kind} PRIVATE TccRuntime-${kind} Catch2::Catch2WithMain
                                                TccSampleModel TccTestFiles tcc_sim)
  add_dependencies(runtime-${kind} runtime-test)
endforeach()
