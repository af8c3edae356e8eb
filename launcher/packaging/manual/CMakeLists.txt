# The man pages, the completion and docs/reference.md get their tables from the program's own.
add_executable(fill_tables fill_tables.cpp)
dlrun_use(fill_tables ${core_folders} ${launcher_folders})
add_custom_target(manual ALL)

function(install_filled language source name destination component)
  set(page ${CMAKE_CURRENT_BINARY_DIR}/${name})
  configure_file(${source} ${page}.in @ONLY)
  add_custom_command(OUTPUT ${page} COMMAND fill_tables ${language} ${page}.in ${page} DEPENDS fill_tables ${page}.in
                     VERBATIM)
  target_sources(manual PRIVATE ${page})
  install(FILES ${page} DESTINATION ${destination} COMPONENT ${component})
endfunction()

set(docs ${PROJECT_SOURCE_DIR}/docs)
install_filled(bash completion.sh dlrun ${CMAKE_INSTALL_DATADIR}/bash-completion/completions launcher)
install_filled(man ${docs}/man/dlrun.1.in dlrun.1 ${CMAKE_INSTALL_MANDIR}/man1 launcher)
install_filled(man ${docs}/man/dlrun.conf.5.in dlrun.conf.5 ${CMAKE_INSTALL_MANDIR}/man5 launcher)
if(TARGET spank_dl)
  install_filled(man ${docs}/man/spank_dl.7.in spank_dl.7 ${CMAKE_INSTALL_MANDIR}/man7 plugin)
endif()

add_custom_target(reference COMMAND fill_tables markdown ${docs}/reference.md ${docs}/reference.md VERBATIM)

install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR}
        COMPONENT launcher)
install(DIRECTORY ${docs} DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT launcher PATTERN man EXCLUDE
        PATTERN __pycache__ EXCLUDE)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/slurm_configs/site ${PROJECT_SOURCE_DIR}/slurm_configs/sbatch
        DESTINATION ${CMAKE_INSTALL_DOCDIR}/slurm_configs COMPONENT launcher)
