# The libraries that both the plugin and dlrun use. Whatever a user's LD_LIBRARY_PATH holds, the plugin must load, so
# hwloc is the only one that they look for at run time.

function(header_only_library target header package_directory packages)
  string(TOUPPER ${target}_INCLUDE_DIR directory)
  find_path(${directory} ${header} HINTS ${package_directory} PATH_SUFFIXES ../../../include ../../../../include
            DOC "Where ${header} is")
  if(NOT ${directory})
    message(FATAL_ERROR "${header} was not found. Install ${packages}, or give -D${directory}=DIR.")
  endif()
  add_library(${target} INTERFACE)
  target_include_directories(${target} SYSTEM INTERFACE ${${directory}})
endfunction()

header_only_library(dlrun_fmt fmt/format.h "${fmt_DIR}" "libfmt-dev (Debian, Ubuntu) or fmt-devel (RHEL, Fedora)")
# Compiling fmt into every folder makes the build half as long again. It is compiled once in the releases that
# fmt_library.cpp is written for.
file(GLOB fmt_headers ${DLRUN_FMT_INCLUDE_DIR}/fmt/base.h ${DLRUN_FMT_INCLUDE_DIR}/fmt/core.h)
list(GET fmt_headers 0 fmt_header)
file(STRINGS ${fmt_header} fmt_release REGEX "^#define FMT_VERSION ")
string(REGEX REPLACE ".* ([0-9]+)....$" "\\1" fmt_release "${fmt_release}")
if(fmt_release LESS 8)
  message(FATAL_ERROR "${DLRUN_FMT_INCLUDE_DIR} has fmt ${fmt_release}, but dlrun needs 8 or later. Unpack a newer "
                      "one, and give -DDLRUN_FMT_INCLUDE_DIR=DIR; its headers are enough.")
elseif(fmt_release GREATER_EQUAL 9 AND fmt_release LESS_EQUAL 12)
  add_library(dlrun_fmt_library STATIC EXCLUDE_FROM_ALL ${CMAKE_CURRENT_LIST_DIR}/packaging/fmt_library.cpp)
  target_include_directories(dlrun_fmt_library SYSTEM PRIVATE ${DLRUN_FMT_INCLUDE_DIR})
  target_link_libraries(dlrun_fmt INTERFACE dlrun_fmt_library)
else()
  target_compile_definitions(dlrun_fmt INTERFACE FMT_HEADER_ONLY)
endif()
header_only_library(dlrun_json nlohmann/json.hpp "${nlohmann_json_DIR}"
                    "nlohmann-json3-dev (Debian, Ubuntu) or json-devel (RHEL, Fedora)")

# The shared C++ library may be an older compiler's, from a module. Loading it also takes a fifth of dlrun's start.
include(CheckLinkerFlag)
check_linker_flag(CXX "-static-libstdc++;-static-libgcc" HAVE_STATIC_RUNTIME)
option(DLRUN_STATIC_RUNTIME "Link the C++ library into dlrun and the plugin" ${HAVE_STATIC_RUNTIME})
add_library(dlrun_runtime INTERFACE)
if(DLRUN_GLIBC_ONLY OR (DLRUN_STATIC_RUNTIME AND NOT DLRUN_SANITIZE))
  target_link_options(dlrun_runtime INTERFACE -static-libstdc++ -static-libgcc)
elseif(NOT HAVE_STATIC_RUNTIME)
  message(WARNING "libstdc++.a was not found, so a user with an older C++ library on LD_LIBRARY_PATH cannot load the "
                  "plugin. Install libstdc++-static (RHEL, Fedora).")
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
add_library(dlrun_hwloc INTERFACE)
if(DLRUN_GLIBC_ONLY)
  include(${CMAKE_CURRENT_LIST_DIR}/packaging/self_contained/hwloc.cmake)
else()
  # pkg-config alone would want the development files of hwloc's own dependencies, which conda does not install.
  pkg_check_modules(hwloc QUIET hwloc)
  find_path(HWLOC_INCLUDE_DIR hwloc.h HINTS ${hwloc_INCLUDE_DIRS})
  find_library(HWLOC_LIBRARY hwloc HINTS ${hwloc_LIBRARY_DIRS})
  if(HWLOC_INCLUDE_DIR)
    file(STRINGS ${HWLOC_INCLUDE_DIR}/hwloc.h hwloc_api REGEX "^#define HWLOC_API_VERSION ")
  endif()
  if(NOT hwloc_api STRGREATER_EQUAL "#define HWLOC_API_VERSION 0x00020100" OR NOT HWLOC_LIBRARY)
    message(FATAL_ERROR "dlrun needs hwloc 2.2 or later. Install libhwloc-dev (Debian, Ubuntu) or hwloc-devel (RHEL, "
                        "Fedora), or give -DCMAKE_PREFIX_PATH=DIR.")
  endif()
  target_include_directories(dlrun_hwloc SYSTEM INTERFACE ${HWLOC_INCLUDE_DIR})
  target_link_libraries(dlrun_hwloc INTERFACE ${HWLOC_LIBRARY})
endif()
