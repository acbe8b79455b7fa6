tcc_add_compiler_library(TccRegistration Pipeline.cpp Registration.cpp
                         LINK TccCalls TccCpu TccCuda TccDistributed TccFakeProp TccObject TccTrain)

tcc_list_sources(sources EXCEPT "^(Pipeline|NamedPipelines|Registration|CommandLine|Flag|InternalErrors|StageLog)")
tcc_add_compiler_library(TccDriver ${sources}
                         LINK TccImport TccInspect TccRegistration TccRun tcc_runtime)

# CLI11 and spdlog are slow to compile, so they stay clear of MLIR's headers.
add_library(TccCommandLine STATIC CommandLine.cpp Flags.cpp FlagValues.cpp InternalErrors.cpp
                                  StageLog.cpp)
target_link_libraries(TccCommandLine PRIVATE TccDoctor TccDriver CLI11::CLI11 spdlog::spdlog)
target_compile_definitions(TccCommandLine PRIVATE TCC_VERSION="${PROJECT_VERSION}")
target_compile_options(TccCommandLine PRIVATE -O0)

tcc_add_compiler_library(TccNamedPipelines NamedPipelines.cpp LINK TccCommandLine TccDriver)
