# One library per directory, linked only to what that directory may use.
function(dlrun_library name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX /main.cpp$)
  add_library(dlrun_${name} STATIC ${sources})
  target_link_libraries(dlrun_${name} PUBLIC ${ARGN})
endfunction()

dlrun_library(core fmt::fmt)
target_include_directories(dlrun_core PUBLIC ${PROJECT_SOURCE_DIR}/include)
dlrun_library(clusters dlrun_core ${CMAKE_DL_LIBS})
# Only the headers: the library is loaded under Open MPI's mpirun, and without either the nodes meet through a file.
pkg_check_modules(pmix QUIET pmix)
target_include_directories(dlrun_clusters SYSTEM PRIVATE ${pmix_INCLUDE_DIRS})
dlrun_library(frameworks dlrun_core nlohmann_json::nlohmann_json)
dlrun_library(placement dlrun_core PkgConfig::hwloc nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

find_package(Threads REQUIRED)
find_path(ASIO_INCLUDE_DIR asio.hpp REQUIRED)
# The archive lends only its HMAC, where the shared library would be loaded by every run.
find_library(SODIUM_LIBRARY NAMES libsodium.a sodium REQUIRED)
dlrun_library(rendezvous dlrun_core nlohmann_json::nlohmann_json ${SODIUM_LIBRARY} Threads::Threads)
target_include_directories(dlrun_rendezvous PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(dlrun_rendezvous SYSTEM PRIVATE ${ASIO_INCLUDE_DIR})
dlrun_library(supervise dlrun_rendezvous dlrun_clusters dlrun_frameworks dlrun_placement)
include(python/embed.cmake)
embed_python(sitecustomize)
target_include_directories(dlrun_supervise PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
dlrun_library(cli dlrun_supervise)

set(DLRUN_SITE_FILE /etc/dlrun.conf CACHE STRING "The site's defaults for dlrun")
target_compile_definitions(dlrun_cli PUBLIC DLRUN_VERSION="${PROJECT_VERSION}" DLRUN_SITE_FILE="${DLRUN_SITE_FILE}")
add_executable(dlrun cli/main.cpp)
target_link_libraries(dlrun PRIVATE dlrun_cli)
