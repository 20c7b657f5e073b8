# A stand-in for Zephyr's build. The core's flags reach only the libraries that link zephyr_interface.
add_library(zephyr_interface INTERFACE)
add_custom_target(zephyr_generated_headers)
target_compile_definitions(zephyr_interface INTERFACE model_self_test=self_test_built_with_the_flags)
target_link_libraries(app zephyr_interface)

macro(zephyr_library_named name)
  set(ZEPHYR_CURRENT_LIBRARY ${name})
  add_library(${name} STATIC "")
  target_link_libraries(${name} PUBLIC zephyr_interface)
  target_link_libraries(app ${name})
endmacro()

function(zephyr_library_sources)
  target_sources(${ZEPHYR_CURRENT_LIBRARY} PRIVATE ${ARGV})
endfunction()

function(zephyr_include_directories)
  target_include_directories(zephyr_interface INTERFACE ${ARGV})
endfunction()

function(add_module folder)
  set(ZEPHYR_CURRENT_MODULE_DIR ${folder})
  file(READ ${folder}/zephyr/module.yml declared)
  string(REGEX MATCH "\nname: ([A-Za-z0-9_]+)\nbuild:\n  cmake: ([^\n]+)" found "${declared}")
  add_subdirectory(${folder}/${CMAKE_MATCH_2} modules/${CMAKE_MATCH_1})
endfunction()
