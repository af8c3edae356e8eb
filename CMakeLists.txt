cmake_minimum_required(VERSION 3.20)
project(dlrun VERSION 0.2.0 DESCRIPTION "Starts distributed training, with Slurm or without" LANGUAGES CXX)

option(DLRUN_WERROR "Treat warnings as errors" OFF)
option(DLRUN_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(DLRUN_PLUGIN "Build the plugin, if Slurm's headers are found" ON)
option(DLRUN_GLIBC_ONLY "Link dlrun so that it needs no library but glibc" OFF)
option(DLRUN_UNITY_BUILD "Compile each folder as one unit, which takes less than half the time" ON)
option(BUILD_TESTING "Build the tests" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")  # Smaller code loads sooner.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Designated initialisers leave members to their defaults on purpose.
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers)
add_compile_options(-ffunction-sections -fdata-sections)
add_link_options(LINKER:--gc-sections -Wl,--as-needed)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options(-Wno-restrict)  # GCC 12 raises it falsely inside std::string (its bug 105329).
endif()

include(CheckCXXCompilerFlag)
include(CheckCXXSourceCompiles)
include(CheckPIESupported)
check_pie_supported()
add_compile_options(-fstack-protector-strong -fstack-clash-protection -Wformat -Werror=format-security)
check_cxx_compiler_flag(-fcf-protection HAVE_CF_PROTECTION)
add_compile_options($<$<BOOL:${HAVE_CF_PROTECTION}>:-fcf-protection>)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_link_options(LINKER:-z,relro LINKER:-z,now LINKER:-z,noexecstack)
# It needs optimisation, hides errors from AddressSanitizer, and a packager may have chosen a level.
if(NOT DLRUN_SANITIZE AND NOT CMAKE_CXX_FLAGS MATCHES FORTIFY_SOURCE)
  check_cxx_source_compiles("
    #include <features.h>
    #if !__GLIBC_PREREQ(2, 34) || !__has_builtin(__builtin_dynamic_object_size)
    #error Level 3 takes glibc 2.34, and GCC 12 or Clang.
    #endif
    int main() {}" HAVE_FORTIFY_3)
  set(fortify -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=$<IF:$<BOOL:${HAVE_FORTIFY_3}>,3,2>)
  add_compile_options("$<$<NOT:$<CONFIG:Debug>>:${fortify}>")
endif()

if(DLRUN_WERROR)
  add_compile_options(-Werror)
endif()
if(DLRUN_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -O1)
  add_link_options(-fsanitize=address,undefined)
  add_compile_options($<$<CXX_COMPILER_ID:Clang>:-fsanitize=fuzzer-no-link>)
endif()

include(GNUInstallDirs)
include(launcher/libraries.cmake)
include(launcher/folders.cmake)
set(core_folders dlrun/base dlrun/job dlrun/program dlrun/frameworks dlrun/placement dlrun/slurm dlrun/diagnosis dlrun/probe)
set(launcher_folders io clusters supervise/protocol supervise/launch supervise/coordinator supervise/output supervise/preload
                     supervise/etcd supervise/watch supervise/agent supervise/requeue supervise/session doctor inspect cli)
add_subdirectory(launcher)

find_path(SLURM_INCLUDE_DIR slurm/spank.h DOC "Where Slurm's headers are")
if(DLRUN_PLUGIN AND SLURM_INCLUDE_DIR)
  add_subdirectory(spank)
elseif(DLRUN_PLUGIN)
  message(STATUS "Slurm's headers were not found, so spank_dl.so will not be built")
endif()
if(SKBUILD)
  return()  # A wheel holds the launcher alone.
endif()
add_subdirectory(launcher/packaging/manual)
include(slurm_configs/install/packages.cmake)

add_subdirectory(tests/support/programs)
add_subdirectory(tests/vm)
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests/unit)
  add_subdirectory(tests/bench)
  add_subdirectory(tests/fuzz)
endif()
