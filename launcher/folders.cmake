# Makes a target of a source folder, which can include the headers of only those folders that it names.
#
# No source directory is on any include path. Each folder has an include directory of its own in the build, with one
# link to its headers, and a target gets those of the folders that it USES, but not those that they use in turn.
#
# Usage: dlrun_folder(NAME [SOURCES DIRECTORY] [HEADERS DIRECTORY] [USES NAME...] [LIBRARIES ITEM...])
# NAME is how an #include spells the folder, such as supervise/agent. Its target is dlrun_supervise_agent.
function(dlrun_folder name)
  cmake_parse_arguments(PARSE_ARGV 1 folder "" "SOURCES;HEADERS" "USES;LIBRARIES")
  if(NOT folder_SOURCES)
    set(folder_SOURCES ${CMAKE_CURRENT_SOURCE_DIR}/${name})
  endif()
  if(NOT folder_HEADERS)
    set(folder_HEADERS ${folder_SOURCES})
  endif()

  dlrun_target_name(${name} target)
  set(link ${PROJECT_BINARY_DIR}/headers/${target}/${name})
  cmake_path(GET link PARENT_PATH parent)
  file(MAKE_DIRECTORY ${parent})
  file(CREATE_LINK ${folder_HEADERS} ${link} SYMBOLIC)

  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder_SOURCES}/*.cpp)
  list(FILTER sources EXCLUDE REGEX /main.cpp$)
  if(NOT sources)
    add_library(${target} INTERFACE)
    target_include_directories(${target} INTERFACE ${PROJECT_BINARY_DIR}/headers/${target})
    return()
  endif()
  add_library(${target} STATIC EXCLUDE_FROM_ALL ${sources})
  target_include_directories(${target} PUBLIC ${PROJECT_BINARY_DIR}/headers/${target})
  target_link_libraries(${target} PRIVATE dlrun_fmt ${folder_LIBRARIES})
  dlrun_use(${target} ${folder_USES})
  dlrun_compile_as_one_unit(${target})
  # The other folders spend their time in system calls, so optimising them fully would only lengthen the build.
  if(NOT name MATCHES "^(dlrun/(base|job|placement|diagnosis)|supervise/(protocol|output))$")
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
endfunction()

# Usage: dlrun_use(TARGET NAME...)
function(dlrun_use target)
  foreach(name ${ARGN})
    dlrun_target_name(${name} used)
    target_link_libraries(${target} PRIVATE ${used} dlrun_fmt)
  endforeach()
endfunction()

function(dlrun_target_name name result)
  string(REGEX REPLACE "^dlrun/" "" name ${name})
  string(MAKE_C_IDENTIFIER dlrun_${name} target)
  set(${result} ${target} PARENT_SCOPE)
endfunction()

# Our files are small, and most of the time for each would go to the standard library's headers and templates.
# The price is that two files of a folder cannot give one name to different things.
function(dlrun_compile_as_one_unit target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${DLRUN_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 0)
endfunction()
