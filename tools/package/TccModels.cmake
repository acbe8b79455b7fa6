# What a user's project gets, from find_package and from FetchContent alike. See docs/building.md.
if(CMAKE_VERSION VERSION_LESS 3.20)
  message(FATAL_ERROR "tcc needs CMake 3.20 or later, for depfiles under Make")
endif()
cmake_policy(VERSION 3.20)

function(_tcc_import compiler libraries headers)
  if(TARGET tcc::tcc)
    return()
  endif()
  add_executable(tcc::tcc IMPORTED GLOBAL)
  add_library(tcc::runtime STATIC IMPORTED GLOBAL)
  add_library(tcc::runtime_shared SHARED IMPORTED GLOBAL)
  set_target_properties(tcc::tcc PROPERTIES IMPORTED_LOCATION ${compiler})
  set_target_properties(tcc::runtime_shared PROPERTIES
    IMPORTED_LOCATION ${libraries}/libtcc_runtime.so INTERFACE_INCLUDE_DIRECTORIES ${headers})
  # The link folder joins the run path in the build tree, so tests there find the simulator.
  set_target_properties(tcc::runtime PROPERTIES
    IMPORTED_LOCATION ${libraries}/libtcc_runtime.a INTERFACE_INCLUDE_DIRECTORIES ${headers}
    INTERFACE_LINK_DIRECTORIES ${libraries}
    INTERFACE_LINK_LIBRARIES "-l:libstdc++.so.6;m;dl;-pthread")
endfunction()

# tcc_add_model(TARGET MODEL FILE [MODE infer|grad|train] [ARCH cpu|sm_NN...] [NAME NAME]
#               [REPORT FILE] [FLAGS FLAG...] [DEPENDS FILE...] [TUNING FILE]
#               [TUNE_FLAGS FLAG...] [SHARED_RUNTIME])
function(tcc_add_model target)
  cmake_parse_arguments(PARSE_ARGV 1 ARG SHARED_RUNTIME "MODEL;MODE;NAME;REPORT;TUNING"
                        "ARCH;FLAGS;DEPENDS;TUNE_FLAGS")
  if(ARG_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "tcc_add_model(${target}): unknown argument '${ARG_UNPARSED_ARGUMENTS}'")
  elseif(NOT ARG_MODEL)
    message(FATAL_ERROR "tcc_add_model(${target}) needs MODEL and a .pt2 file")
  elseif(DEFINED ARG_MODE AND NOT ARG_MODE MATCHES "^(infer|grad|train)$")
    message(FATAL_ERROR "tcc_add_model(${target}): MODE is infer, grad or train, not '${ARG_MODE}'")
  endif()
  if(NOT ARG_NAME)
    string(MAKE_C_IDENTIFIER ${target} ARG_NAME)
  endif()
  get_filename_component(model "${ARG_MODEL}" ABSOLUTE)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${target}.tcc")
  set(stem "${folder}/${ARG_NAME}")

  set(flags "")
  # As a byproduct, a header that does not change compiles nothing again.
  set(byproducts "${stem}.h")
  if(ARG_MODE)
    list(APPEND flags --mode=${ARG_MODE})
  endif()
  if(ARG_ARCH)
    list(JOIN ARG_ARCH "," archs)
    list(APPEND flags --arch=${archs})
  endif()
  if(ARG_TUNING)
    get_filename_component(tuning "${ARG_TUNING}" ABSOLUTE)
    add_custom_target(${target}_tune
      COMMAND tcc::tcc tune "${model}" -o "${tuning}" ${flags} ${ARG_FLAGS} ${ARG_TUNE_FLAGS}
      DEPENDS tcc::tcc "${model}" ${ARG_DEPENDS}
      USES_TERMINAL
      VERBATIM)
    # The model builds without the file, and CMake runs again once it appears.
    file(GLOB found CONFIGURE_DEPENDS "${tuning}")
    if(found)
      list(APPEND flags "--tuning=${tuning}")
    else()
      message(STATUS "${target} is not tuned; build the target ${target}_tune on its GPU")
    endif()
  endif()
  if(ARG_REPORT)
    get_filename_component(report "${ARG_REPORT}" ABSOLUTE BASE_DIR "${CMAKE_CURRENT_BINARY_DIR}")
    list(APPEND flags "--report=${report}")
    list(APPEND byproducts "${report}")
  endif()

  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(
    OUTPUT "${stem}.o"
    BYPRODUCTS ${byproducts}
    COMMAND tcc::tcc "${model}" -o "${stem}.o" -MF "${stem}.d" ${flags} ${ARG_FLAGS}
    DEPENDS tcc::tcc "${model}" ${ARG_DEPENDS}
    DEPFILE "${stem}.d"
    COMMENT "Compiling model ${target}"
    VERBATIM)

  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  set(language CXX)
  if(C IN_LIST languages)
    set(language C)
  endif()
  add_library(${target} STATIC "${stem}.o")
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE ${language})
  target_include_directories(${target} INTERFACE "$<BUILD_INTERFACE:${folder}>")
  target_link_libraries(${target} PUBLIC tcc::runtime$<$<BOOL:${ARG_SHARED_RUNTIME}>:_shared>)
endfunction()
