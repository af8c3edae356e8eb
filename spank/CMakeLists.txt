file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(spank_dl MODULE ${sources})
set_target_properties(spank_dl PROPERTIES PREFIX "" LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(spank_dl SYSTEM PRIVATE ${SLURM_INCLUDE_DIR})
target_include_directories(spank_dl PRIVATE ${PROJECT_SOURCE_DIR})
# Not linked to libslurm: the program that loads the plugin has those symbols, already initialised.
target_link_libraries(spank_dl PRIVATE dlrun_core nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_link_options(spank_dl PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_compile_definitions(spank_dl PRIVATE DLRUN_VERSION="${PROJECT_VERSION}"
                                            DLRUN_INSTALLED_PATH="${CMAKE_INSTALL_FULL_BINDIR}/dlrun")

set(DLRUN_SLURM_CONF_DIR "" CACHE STRING "Where the drop-in goes. Default: PREFIX/etc/slurm, and /etc/slurm for /usr")
install(TARGETS spank_dl DESTINATION ${CMAKE_INSTALL_LIBDIR}/slurm COMPONENT plugin)
install(SCRIPT ${PROJECT_SOURCE_DIR}/slurm_configs/install/drop_in.cmake
        CODE "install_drop_in([[${CMAKE_INSTALL_LIBDIR}/slurm/spank_dl.so]] [[${CMAKE_INSTALL_BINDIR}/dlrun]]
                              [[${DLRUN_SLURM_CONF_DIR}]] [[${CMAKE_CURRENT_BINARY_DIR}/drop_in]])"
        COMPONENT plugin)
