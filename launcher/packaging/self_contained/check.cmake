# Fails the build if PROGRAM still needs a library that is no part of glibc.
execute_process(COMMAND ${READELF} --dynamic ${PROGRAM} OUTPUT_VARIABLE section COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "NEEDED[^\n]*" needed "${section}")
list(FILTER needed EXCLUDE REGEX "(lib(c|m|dl|rt|pthread|util)\\.so|ld-linux|ld64\\.so)")
if(needed)
  message(FATAL_ERROR "DLRUN_GLIBC_ONLY needs archives (.a) of these libraries:\n${needed}")
endif()
