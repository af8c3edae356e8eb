# Makes python/NAME.inc, a C++ string literal that holds NAME.py, so that dlrun stays one file.
function(embed_python name)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/python/${name}.py)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(READ ${source} text)
  file(CONFIGURE OUTPUT python/${name}.inc CONTENT "R\"python(@text@)python\"\n" @ONLY)
endfunction()
