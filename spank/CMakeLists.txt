# The plugin's folders say who runs the code. None may use a folder of dlrun's own.
function(plugin_folder name)
  dlrun_folder(spank/${name} SOURCES ${CMAKE_CURRENT_SOURCE_DIR}/${name} ${ARGN})
endfunction()

plugin_folder(api)
target_include_directories(dlrun_spank_api SYSTEM INTERFACE ${SLURM_INCLUDE_DIR})
plugin_folder(submit USES ${core_folders} spank/api LIBRARIES ${CMAKE_DL_LIBS} Threads::Threads)
target_compile_definitions(dlrun_spank_submit PRIVATE DLRUN_INSTALLED_PATH="${CMAKE_INSTALL_FULL_BINDIR}/dlrun")
# The plugin calls srun's own option parser, which is in no public header. submit/slurm_parser.hpp lists the calls.
set(DLRUN_CHECKED_SLURM "21.08 22.05 23.02 23.11 24.05 24.11 25.05 25.11 26.05" CACHE STRING
    "The releases of Slurm whose private calls have been compared with the plugin's")
target_compile_definitions(dlrun_spank_submit PRIVATE DLRUN_CHECKED_SLURM="${DLRUN_CHECKED_SLURM}")
plugin_folder(node USES ${core_folders} spank/api)
plugin_folder(root USES ${core_folders} spank/api spank/submit spank/node)

# Not linked to libslurm: the program that loads the plugin has those symbols, already initialised.
add_library(spank_dl MODULE $<TARGET_OBJECTS:dlrun_spank_root>)
dlrun_use(spank_dl spank/root)
target_link_libraries(spank_dl PRIVATE dlrun_runtime)
if(NOT DLRUN_GLIBC_ONLY)
  # DT_RPATH, unlike the newer DT_RUNPATH, comes before LD_LIBRARY_PATH. dlrun must not have it, since there it would
  # also hide the user's PMIx and CUDA.
  cmake_path(GET HWLOC_LIBRARY PARENT_PATH hwloc_directory)
  set_property(TARGET spank_dl APPEND PROPERTY INSTALL_RPATH ${hwloc_directory})
  set_property(TARGET spank_dl PROPERTY BUILD_WITH_INSTALL_RPATH ON)
  target_link_options(spank_dl PRIVATE LINKER:--disable-new-dtags)
endif()
set_target_properties(spank_dl PROPERTIES PREFIX "" LINKER_LANGUAGE CXX
                                          LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(spank_dl PRIVATE -Wl,--version-script,${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

set(DLRUN_SLURM_CONF_DIR "" CACHE STRING "Where the drop-in goes. Default: PREFIX/etc/slurm, and /etc/slurm for /usr")
install(TARGETS spank_dl DESTINATION ${CMAKE_INSTALL_LIBDIR}/slurm COMPONENT plugin)
install(SCRIPT ${PROJECT_SOURCE_DIR}/slurm_configs/install/drop_in.cmake
        CODE "install_drop_in([[${CMAKE_INSTALL_LIBDIR}/slurm/spank_dl.so]] [[${CMAKE_INSTALL_BINDIR}/dlrun]]
                              [[${DLRUN_SLURM_CONF_DIR}]] [[${CMAKE_CURRENT_BINARY_DIR}/drop_in]])"
        COMPONENT plugin)
