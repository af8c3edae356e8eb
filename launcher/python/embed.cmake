# Makes python/probe.inc, which lists the name and the text of each file in probe/ as C++ literals. So dlrun and the
# plugin each stay one file.
function(embed_probe)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/launcher/python/probe/*.py)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
  set(entries "")
  foreach(source ${sources})
    cmake_path(GET source FILENAME name)
    file(READ ${source} text)
    string(APPEND entries "PythonFile{\"${name}\", R\"python(${text})python\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT python/probe.inc CONTENT "@entries@" @ONLY)
endfunction()
