# DLRUN_GLIBC_ONLY changes only how dlrun is linked. These definitions come first, so --as-needed drops the shared
# libraries.
add_library(dlrun_glibc_only OBJECT EXCLUDE_FROM_ALL fmt.cpp older_glibc.cpp udev.cpp)
target_link_libraries(dlrun_glibc_only PRIVATE fmt::fmt)
target_compile_options(dlrun_glibc_only PRIVATE -Og -fno-inline)

if(DLRUN_GLIBC_ONLY)
  find_library(HWLOC_ARCHIVE libhwloc.a HINTS ${hwloc_LIBRARY_DIRS} REQUIRED)
  target_link_libraries(dlrun_glibc_only INTERFACE "$<LINK_LIBRARY:WHOLE_ARCHIVE,${HWLOC_ARCHIVE}>")
  target_link_options(dlrun_glibc_only INTERFACE -static-libstdc++ -static-libgcc
                      LINKER:--wrap=arc4random,--wrap=_dl_find_object)
endif()
