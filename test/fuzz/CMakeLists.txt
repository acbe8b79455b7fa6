# libFuzzer targets. Every build compiles them, and `tools/dev fuzz` links and runs them.
set(sanitizers fuzzer-no-link,address,undefined)

add_library(TccPtxParser OBJECT EXCLUDE_FROM_ALL ../../lib/Sim/Ptx/Layout.cpp ../../lib/Sim/Ptx/Lexer.cpp
            ../../lib/Sim/Ptx/Parser.cpp ../../lib/Sim/Ptx/Syntax.cpp)
target_include_directories(TccPtxParser SYSTEM PUBLIC ../../lib/Sim ${CUDAToolkit_INCLUDE_DIRS})
set_target_properties(TccPtxParser PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

tcc_add_sanitized_copy(TccFuzzedSupport ${sanitizers} TccFormatsObjects TccSupportObjects)
tcc_add_sanitized_copy(TccFuzzedPtx ${sanitizers} TccPtxParser)
tcc_add_sanitized_copy(TccFuzzedImport ${sanitizers} TccImport TccSymbolic)
target_precompile_headers(TccFuzzedImport PRIVATE ${PROJECT_SOURCE_DIR}/dialects/Precompiled.h)
add_dependencies(TccFuzzedImport TccImport)

add_custom_target(fuzzers)

# tcc_add_fuzzer(NAME LIBRARIES...) builds bin/fuzz-name from NAME.cpp.
function(tcc_add_fuzzer name)
  string(TOLOWER fuzz-${name} program)
  add_library(TccFuzz${name} OBJECT ${name}.cpp)
  target_include_directories(TccFuzz${name} PRIVATE ../../lib/Import ../../lib/Sim ../../lib/Formats)
  target_include_directories(TccFuzz${name} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(TccFuzz${name} PRIVATE TccFormats)
  if(TccImport IN_LIST ARGN)
    tcc_use_mlir(TccFuzz${name})
  endif()
  add_executable(${program} EXCLUDE_FROM_ALL $<TARGET_OBJECTS:TccFuzz${name}>)
  target_link_libraries(${program} PRIVATE TccFuzzedSupport ${ARGN} ${CMAKE_DL_LIBS})
  target_link_options(${program} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${program})
endfunction()

tcc_add_fuzzer(Archive)
tcc_add_fuzzer(Pickle)
tcc_add_fuzzer(Safetensors)
tcc_add_fuzzer(Ptx TccFuzzedPtx)
tcc_add_fuzzer(Expressions TccFuzzedImport TccImport)
tcc_add_fuzzer(Guards TccFuzzedImport TccImport)
tcc_add_fuzzer(Graph TccFuzzedImport TccImport)
target_link_libraries(fuzz-graph PRIVATE TccDriver) # For its zip writer.
target_compile_definitions(TccFuzzGraph PRIVATE TCC_TEST_INPUTS="${PROJECT_SOURCE_DIR}/test/inputs")
