# The packages: dlrun, and dlrun-slurmYY.MM with the plugin for that release of Slurm.
set(CPACK_GENERATOR DEB RPM)
set(CPACK_PACKAGING_INSTALL_PREFIX /usr)
set(CPACK_PACKAGE_CONTACT "The dlrun project" CACHE STRING "The packages' maintainer")
set(CPACK_PACKAGE_VENDOR "${CPACK_PACKAGE_CONTACT}")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ
                                                WORLD_EXECUTE)
set(CPACK_COMPONENT_LAUNCHER_DESCRIPTION "The launcher: a rank per GPU, bound beside it. Takes torchrun's flags.")

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_LAUNCHER_PACKAGE_NAME dlrun)
# OpenSSL is loaded only for TLS to etcd, so no tool finds the need for it.
set(CPACK_DEBIAN_LAUNCHER_PACKAGE_RECOMMENDS "libssl3t64 | libssl3 | libssl1.1")

set(CPACK_RPM_COMPONENT_INSTALL ON)
set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_LICENSE Apache-2.0)
set(CPACK_RPM_PACKAGE_RELOCATABLE OFF)  # The drop-in names absolute paths.
set(CPACK_PACKAGE_RELOCATABLE OFF)
set(CPACK_RPM_SPEC_INSTALL_POST /bin/true)  # The programs are stripped already, and rpm would rewrite them.
set(CPACK_RPM_LAUNCHER_PACKAGE_NAME dlrun)
set(CPACK_RPM_LAUNCHER_PACKAGE_SUGGESTS openssl-libs)
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION /usr/share/man /usr/share/man/man1 /usr/share/man/man5
    /usr/share/man/man7 /usr/share/bash-completion /usr/share/bash-completion/completions)

# The release, such as 22.05, and the first number that is past it.
function(read_slurm_release release_variable next_variable)
  file(GLOB headers ${SLURM_INCLUDE_DIR}/slurm/slurm_version.h ${SLURM_INCLUDE_DIR}/slurm/slurm.h)
  foreach(header ${headers})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
    file(STRINGS ${header} line REGEX "define[ \t]+SLURM_VERSION_NUMBER[ \t]+0x")
    if(line MATCHES "0x[0-9a-fA-F]+")
      math(EXPR release "(${CMAKE_MATCH_0} >> 16) * 100 + ((${CMAKE_MATCH_0} >> 8) & 255)")
      math(EXPR next "${release} + 1")
      string(REGEX REPLACE "(..)$" ".\\1" release ${release})
      string(REGEX REPLACE "(..)$" ".\\1" next ${next})
      set(${release_variable} ${release} PARENT_SCOPE)
      set(${next_variable} ${next} PARENT_SCOPE)
      return()
    endif()
  endforeach()
  message(FATAL_ERROR "No header in ${SLURM_INCLUDE_DIR}/slurm defines SLURM_VERSION_NUMBER")
endfunction()

if(TARGET spank_dl)
  option(DLRUN_DEPEND_ON_SLURM "The plugin's package needs Slurm's; turn it off where Slurm is not from a package" ON)
  read_slurm_release(release next)
  set(CPACK_COMPONENT_PLUGIN_DESCRIPTION "The plugin for Slurm ${release}, which gives srun --dl-framework.")
  set(settings ${DLRUN_SLURM_CONF_DIR})
  if(NOT settings)
    set(settings /etc/slurm)
  endif()
  cmake_path(ABSOLUTE_PATH settings BASE_DIRECTORY ${CPACK_PACKAGING_INSTALL_PREFIX})
  list(APPEND CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION ${settings})
  cmake_path(APPEND settings plugstack-dlrun.conf)

  set(CPACK_DEBIAN_PLUGIN_PACKAGE_NAME dlrun-slurm${release})
  foreach(relation PROVIDES CONFLICTS REPLACES)  # Each release's package takes the place of the others.
    set(CPACK_DEBIAN_PLUGIN_PACKAGE_${relation} dlrun-slurm)
  endforeach()
  set(CPACK_DEBIAN_PLUGIN_PACKAGE_RECOMMENDS "dlrun (= ${PROJECT_VERSION})")
  file(CONFIGURE OUTPUT conffiles CONTENT "${settings}\n")
  set(CPACK_DEBIAN_PLUGIN_PACKAGE_CONTROL_EXTRA ${PROJECT_BINARY_DIR}/conffiles)

  set(CPACK_RPM_PLUGIN_PACKAGE_NAME dlrun-slurm${release})
  set(CPACK_RPM_PLUGIN_PACKAGE_PROVIDES "dlrun-slurm = ${PROJECT_VERSION}")
  set(CPACK_RPM_PLUGIN_PACKAGE_CONFLICTS dlrun-slurm)
  set(CPACK_RPM_PLUGIN_USER_FILELIST "%config(noreplace) ${settings}")

  if(DLRUN_DEPEND_ON_SLURM)
    # Debian's name for what every host has of Slurm, and SchedMD's.
    set(CPACK_DEBIAN_PLUGIN_PACKAGE_DEPENDS "slurm-wlm-basic-plugins (>= ${release}) | slurm-smd (>= ${release}), \
slurm-wlm-basic-plugins (<< ${next}) | slurm-smd (<< ${next})")
    set(CPACK_RPM_PLUGIN_PACKAGE_REQUIRES "slurm >= ${release}, slurm < ${next}")
  endif()
endif()

include(CPack)
