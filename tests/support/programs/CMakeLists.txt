# Programs that the cluster tests run. They need no test library, and are built only by name.
add_executable(hostlist_tool EXCLUDE_FROM_ALL hostlist_tool.cpp)
dlrun_use(hostlist_tool dlrun/base dlrun/job)

if(SLURM_INCLUDE_DIR)
  add_library(second_plugin MODULE EXCLUDE_FROM_ALL second_plugin.cpp)
  set_target_properties(second_plugin PROPERTIES PREFIX "")
  target_include_directories(second_plugin SYSTEM PRIVATE ${SLURM_INCLUDE_DIR})
endif()
