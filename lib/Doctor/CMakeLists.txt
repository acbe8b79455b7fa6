tcc_add_compiler_library(TccDoctor
  Judge.cpp Ladder.cpp Outcome.cpp Reference.cpp RunRung.cpp SelfTest.cpp Tape.cpp Trace.cpp
  LINK TccDriver)
set_source_files_properties(SelfTest.cpp PROPERTIES COMPILE_DEFINITIONS
                                                    TCC_VERSION="${PROJECT_VERSION}")
