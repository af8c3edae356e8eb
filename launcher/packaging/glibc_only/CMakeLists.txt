# These change only how dlrun is linked. Their definitions come first, so --as-needed drops the shared libraries.
add_library(dlrun_own_runtime OBJECT EXCLUDE_FROM_ALL fmt.cpp)
target_link_libraries(dlrun_own_runtime PRIVATE fmt::fmt)
target_compile_options(dlrun_own_runtime PRIVATE -Og -fno-inline)
target_link_options(dlrun_own_runtime INTERFACE -static-libstdc++ -static-libgcc)

add_library(dlrun_glibc_only OBJECT EXCLUDE_FROM_ALL older_glibc.cpp udev.cpp)
if(DLRUN_GLIBC_ONLY)
  find_library(HWLOC_ARCHIVE libhwloc.a HINTS ${hwloc_LIBRARY_DIRS} REQUIRED)
  target_link_libraries(dlrun_glibc_only INTERFACE "$<LINK_LIBRARY:WHOLE_ARCHIVE,${HWLOC_ARCHIVE}>")
  target_link_options(dlrun_glibc_only INTERFACE LINKER:--wrap=arc4random,--wrap=_dl_find_object)
endif()
