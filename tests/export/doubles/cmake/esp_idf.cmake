# A stand-in for ESP-IDF's build, which first reads each component as a script, and then adds it.
set(ESP_PLATFORM 1)

if(CMAKE_SCRIPT_MODE_FILE)
  macro(idf_component_register)
    return()
  endmacro()
  include(${COMPONENT_DIR}/CMakeLists.txt)
  return()
endif()

function(idf_component_register)
  cmake_parse_arguments(given "" "" "SRCS;INCLUDE_DIRS" ${ARGV})
  add_library(${COMPONENT_LIB} STATIC ${given_SRCS})
  target_include_directories(${COMPONENT_LIB} PUBLIC ${given_INCLUDE_DIRS})
  target_link_libraries(app ${COMPONENT_LIB})
endfunction()

function(add_component COMPONENT_DIR name)
  set(COMPONENT_LIB __idf_${name})
  execute_process(
    COMMAND ${CMAKE_COMMAND} -DCOMPONENT_DIR=${COMPONENT_DIR} -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    COMMAND_ERROR_IS_FATAL ANY)
  add_subdirectory(${COMPONENT_DIR} ${name})
endfunction()
