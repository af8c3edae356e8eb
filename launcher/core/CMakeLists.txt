# The planning core: all that the plugin may link. Its headers are in include/dlrun.
function(core_folder name)
  dlrun_folder(dlrun/${name} SOURCES ${CMAKE_CURRENT_SOURCE_DIR}/${name}
               HEADERS ${PROJECT_SOURCE_DIR}/include/dlrun/${name} ${ARGN})
endfunction()

core_folder(base LIBRARIES dlrun_json)
target_compile_definitions(dlrun_base PRIVATE DLRUN_VERSION="${PROJECT_VERSION}")
core_folder(job USES dlrun/base)
core_folder(program USES dlrun/base dlrun/job)
core_folder(frameworks USES dlrun/base dlrun/job dlrun/program)
core_folder(placement USES dlrun/base dlrun/job LIBRARIES dlrun_hwloc ${CMAKE_DL_LIBS})
core_folder(slurm USES dlrun/base dlrun/job)
core_folder(diagnosis USES dlrun/base dlrun/job)
core_folder(probe USES dlrun/base dlrun/job dlrun/diagnosis)
include(../python/embed.cmake)
embed_probe()
target_include_directories(dlrun_probe PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
