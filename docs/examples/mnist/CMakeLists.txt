cmake_minimum_required(VERSION 3.20)
project(mnist C)

set(MODELS ${CMAKE_BINARY_DIR} CACHE PATH "Where export_mnist.py wrote its files")
set(ARCH sm_80 sm_90 cpu CACHE STRING "The devices. With cpu alone, nothing of CUDA is needed")
set(TCC_URL "" CACHE STRING "A git URL of tcc, to build it in place of an installed one")

if(TCC_URL)
  include(FetchContent)
  FetchContent_Declare(tcc GIT_REPOSITORY ${TCC_URL} GIT_TAG main)
  FetchContent_MakeAvailable(tcc)
else()
  find_package(tcc 0.1 REQUIRED)
endif()
find_package(ZLIB REQUIRED)

tcc_add_model(trainer MODEL ${MODELS}/trainer.pt2 MODE train ARCH ${ARCH} FLAGS --optimizer=adamw)
tcc_add_model(predictor MODEL ${MODELS}/predictor.pt2 ARCH ${ARCH})

add_executable(mnist main.c idx.c ../common/example.c ../common/flags.c ../common/training.c)
target_include_directories(mnist PRIVATE ../common)
target_link_libraries(mnist PRIVATE trainer predictor ZLIB::ZLIB)
