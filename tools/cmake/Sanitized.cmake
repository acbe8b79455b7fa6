# tcc_add_sanitized_copy(NAME SANITIZERS TARGETS...) compiles the sources of the targets once more,
# instrumented, into an object library that only its users build. Its objects take the place of the
# originals in any static library linked after them.
function(tcc_add_sanitized_copy name sanitizers)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL)
  foreach(target ${ARGN})
    get_target_property(folder ${target} SOURCE_DIR)
    get_target_property(sources ${target} SOURCES)
    list(TRANSFORM sources PREPEND ${folder}/)
    target_sources(${name} PRIVATE ${sources})
    target_include_directories(${name} SYSTEM PRIVATE $<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>)
    target_compile_definitions(${name} PRIVATE $<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>)
  endforeach()
  target_compile_options(${name} PUBLIC -gline-tables-only -fsanitize=${sanitizers}
                                        -fno-sanitize-recover=all)
  target_link_options(${name} INTERFACE -fsanitize=${sanitizers})
  # clang-tidy would check each file once for each command.
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()
