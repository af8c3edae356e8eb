# Programs that the cluster tests run. They need no test library, and are built only by name.
add_executable(hostlist_tool EXCLUDE_FROM_ALL hostlist_tool.cpp)
dlrun_use(hostlist_tool dlrun/base dlrun/job)

add_library(nvml_stand_in MODULE EXCLUDE_FROM_ALL ../../unit/stand_ins/nvml.cpp)
target_compile_options(nvml_stand_in PRIVATE -fno-sanitize=undefined)  # Its handles have a type, and the caller's none.

if(SLURM_INCLUDE_DIR)
  foreach(plugin second_plugin pyxis_stand_in)
    add_library(${plugin} MODULE EXCLUDE_FROM_ALL ${plugin}.cpp)
    set_target_properties(${plugin} PROPERTIES PREFIX "")
    target_include_directories(${plugin} SYSTEM PRIVATE ${SLURM_INCLUDE_DIR})
  endforeach()
endif()
