# Gives dlrun_hwloc an archive of hwloc that needs nothing but glibc. A distribution's own needs libudev, of which there
# is no archive, so hwloc is then built from its source.
set(DLRUN_HWLOC_SOURCE "" CACHE FILEPATH "hwloc's source, as a tar file. Default: the source package that apt has")
set(glibc_libraries m Threads::Threads ${CMAKE_DL_LIBS})

pkg_check_modules(hwloc QUIET hwloc>=2.1)
find_library(HWLOC_ARCHIVE libhwloc.a HINTS ${hwloc_LIBRARY_DIRS})
find_path(HWLOC_INCLUDE_DIR hwloc.h HINTS ${hwloc_INCLUDE_DIRS})
if(HWLOC_ARCHIVE AND HWLOC_INCLUDE_DIR)
  set(CMAKE_REQUIRED_LIBRARIES ${HWLOC_ARCHIVE} ${glibc_libraries})
  check_cxx_source_compiles([[extern "C" int hwloc_topology_init(void*); int main() { hwloc_topology_init(0); }]]
                            HWLOC_ARCHIVE_NEEDS_ONLY_GLIBC)
  unset(CMAKE_REQUIRED_LIBRARIES)
endif()

if(HWLOC_ARCHIVE_NEEDS_ONLY_GLIBC)
  target_include_directories(dlrun_hwloc SYSTEM INTERFACE ${HWLOC_INCLUDE_DIR})
  target_link_libraries(dlrun_hwloc INTERFACE ${HWLOC_ARCHIVE} ${glibc_libraries})
  return()
endif()

set(prefix ${PROJECT_BINARY_DIR}/hwloc)
if(NOT EXISTS ${prefix}/lib/libhwloc.a)
  message(STATUS "Building hwloc from its source, for DLRUN_GLIBC_ONLY")
  execute_process(COMMAND ${CMAKE_CURRENT_LIST_DIR}/static-library hwloc ${prefix} ${DLRUN_HWLOC_SOURCE}
                  RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "DLRUN_GLIBC_ONLY could not build hwloc. Download its source, and give "
                        "-DDLRUN_HWLOC_SOURCE=/PATH/TO/hwloc-X.Y.Z.tar.bz2.")
  endif()
endif()
target_include_directories(dlrun_hwloc SYSTEM INTERFACE ${prefix}/include)
target_link_libraries(dlrun_hwloc INTERFACE ${prefix}/lib/libhwloc.a ${glibc_libraries})
