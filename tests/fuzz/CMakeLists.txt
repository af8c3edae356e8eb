# One program holds every target, since linking takes longer than a short run.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(fuzzer ${sources})
dlrun_use(fuzzer ${core_folders} ${launcher_folders})
target_compile_options(fuzzer PRIVATE -O0)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
# Other builds only list the sources, for the linter.
if(NOT DLRUN_SANITIZE OR NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  set_target_properties(fuzzer PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
