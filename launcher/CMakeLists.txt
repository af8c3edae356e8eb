add_subdirectory(core)

find_path(ASIO_INCLUDE_DIR asio.hpp REQUIRED)
# The archive lends only its HMAC, where the shared library would be loaded by every run.
find_library(SODIUM_LIBRARY NAMES libsodium.a sodium REQUIRED)
# For etcd, and only their headers: Beast has nothing else, and OpenSSL is loaded by the runs that use TLS.
find_path(BEAST_INCLUDE_DIR boost/beast/http.hpp DOC "Where Boost's headers are")
find_path(OPENSSL_INCLUDE_DIR openssl/ssl.h DOC "Where OpenSSL's headers are")
if(NOT BEAST_INCLUDE_DIR OR NOT OPENSSL_INCLUDE_DIR)
  message(FATAL_ERROR "dlrun needs the headers of Boost and OpenSSL. Install libboost-dev and libssl-dev (Debian, "
                      "Ubuntu) or boost-devel and openssl-devel (RHEL, Fedora), or give -DBEAST_INCLUDE_DIR=DIR and "
                      "-DOPENSSL_INCLUDE_DIR=DIR.")
endif()

# dlrun's own folders, and what each may include.
dlrun_folder(io USES dlrun/base dlrun/job dlrun/probe LIBRARIES Threads::Threads)
dlrun_folder(clusters USES ${core_folders} io LIBRARIES ${CMAKE_DL_LIBS})
dlrun_folder(supervise/protocol USES ${core_folders} io clusters LIBRARIES ${SODIUM_LIBRARY})
dlrun_folder(supervise/launch USES ${core_folders} clusters supervise/protocol)
dlrun_folder(supervise/coordinator USES ${core_folders} clusters supervise/protocol supervise/launch)
dlrun_folder(supervise/output USES ${core_folders} io clusters supervise/protocol supervise/launch
             LIBRARIES util)  # openpty, before glibc 2.34.
dlrun_folder(supervise/etcd USES ${core_folders} io clusters supervise/protocol supervise/launch
             LIBRARIES ${SODIUM_LIBRARY} ${CMAKE_DL_LIBS})
dlrun_folder(supervise/watch USES ${core_folders} io clusters supervise/protocol)
dlrun_folder(supervise/preload USES ${core_folders} io supervise/protocol)
dlrun_folder(supervise/agent USES ${core_folders} io clusters supervise/protocol supervise/launch supervise/output
             supervise/etcd supervise/watch supervise/preload)
dlrun_folder(supervise/requeue USES ${core_folders} io clusters supervise/protocol supervise/launch)
dlrun_folder(supervise/session USES ${core_folders} io clusters supervise/protocol supervise/launch supervise/output
             supervise/etcd supervise/coordinator supervise/watch supervise/preload supervise/agent supervise/requeue
             LIBRARIES Threads::Threads)
dlrun_folder(doctor USES ${core_folders} io clusters)
dlrun_folder(inspect USES ${core_folders} io clusters supervise/protocol supervise/requeue)
dlrun_folder(cli USES ${core_folders} clusters supervise/protocol supervise/launch supervise/coordinator doctor inspect)

target_include_directories(dlrun_io SYSTEM PRIVATE ${ASIO_INCLUDE_DIR})
target_include_directories(dlrun_supervise_etcd SYSTEM PRIVATE ${BEAST_INCLUDE_DIR} ${OPENSSL_INCLUDE_DIR})
# Beast's templates are slow to optimise, and serve about one request a second.
set_source_files_properties(supervise/etcd/http.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                            COMPILE_OPTIONS "-O0;-U_FORTIFY_SOURCE")
# Boost 1.74 does not know that libc++ has dropped std::result_of.
target_compile_definitions(dlrun_supervise_etcd PRIVATE BOOST_ASIO_HAS_STD_INVOKE_RESULT)
# Only the headers: the library is loaded under Open MPI's mpirun, and without either the nodes meet through a file.
pkg_check_modules(pmix QUIET pmix)
target_include_directories(dlrun_clusters SYSTEM PRIVATE ${pmix_INCLUDE_DIRS})
find_path(CUDA_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES include
          DOC "Where the CUDA toolkit's cuda.h is, or OFF")
if(CUDA_INCLUDE_DIR)
  target_include_directories(dlrun_doctor SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
  target_compile_definitions(dlrun_doctor PRIVATE DLRUN_HAS_CUDA_HEADER)
else()
  message(STATUS "cuda.h was not found, so dlrun --doctor will leave out its check of CUDA")
endif()

set(DLRUN_SITE_FILE /etc/dlrun.conf CACHE STRING "The site's defaults for dlrun")
target_compile_definitions(dlrun_cli PUBLIC DLRUN_SITE_FILE="${DLRUN_SITE_FILE}")
add_executable(dlrun cli/main.cpp)
dlrun_use(dlrun ${core_folders} ${launcher_folders})
target_link_libraries(dlrun PRIVATE dlrun_runtime)
set_target_properties(dlrun PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)  # For an hwloc from conda or a module.
if(DLRUN_GLIBC_ONLY)
  add_custom_command(TARGET dlrun POST_BUILD COMMAND ${CMAKE_COMMAND} -DREADELF=${CMAKE_READELF}
                     -DPROGRAM=$<TARGET_FILE:dlrun> -P ${CMAKE_CURRENT_SOURCE_DIR}/packaging/self_contained/check.cmake
                     VERBATIM)
endif()

set(DLRUN_LAUNCHER "" CACHE FILEPATH "A dlrun to install in place of the one built here, such as the self-contained one")
set(DLRUN_LICENSES "" CACHE FILEPATH "The licences of the libraries that are linked into dlrun, to install with it")
if(SKBUILD)
  # The binary itself is the command: a Python entry point would take longer than dlrun's whole start.
  install(TARGETS dlrun DESTINATION ${SKBUILD_SCRIPTS_DIR})
  install(FILES ${PROJECT_SOURCE_DIR}/LICENSE ${DLRUN_LICENSES} DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
elseif(DLRUN_LAUNCHER)
  install(PROGRAMS ${DLRUN_LAUNCHER} TYPE BIN RENAME dlrun COMPONENT launcher)
  install(FILES ${DLRUN_LICENSES} TYPE DOC COMPONENT launcher)
else()
  install(TARGETS dlrun COMPONENT launcher)
endif()
