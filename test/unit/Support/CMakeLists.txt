add_library(TccTestFiles STATIC TestFiles.cpp)
target_include_directories(TccTestFiles PUBLIC .)
target_link_libraries(TccTestFiles PUBLIC TccFormats)

tcc_add_unit_test(support ArchiveTest.cpp CudaSearchTest.cpp FilesTest.cpp JsonTest.cpp PickleTest.cpp
                  LINK TccTestFiles)
target_compile_definitions(support-test PRIVATE TCC_TEST_INPUTS="${PROJECT_SOURCE_DIR}/test/inputs")
