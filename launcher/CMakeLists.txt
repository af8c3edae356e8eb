# One library per directory, linked only to what that directory may use.
function(dlrun_library name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_library(dlrun_${name} STATIC ${sources})
  target_link_libraries(dlrun_${name} PUBLIC ${ARGN})
endfunction()

dlrun_library(core fmt::fmt)
target_include_directories(dlrun_core PUBLIC ${PROJECT_SOURCE_DIR}/include)
dlrun_library(clusters dlrun_core)
dlrun_library(frameworks dlrun_core)
dlrun_library(placement dlrun_core PkgConfig::hwloc nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
