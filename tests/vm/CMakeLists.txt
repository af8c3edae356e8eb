# The program that ranks run in the QEMU guest, where Python would take seconds to start.
add_executable(vm_probe EXCLUDE_FROM_ALL probe.cpp)
target_link_libraries(vm_probe PRIVATE dlrun_json)

# In a directory of its own, for LD_LIBRARY_PATH. The unit tests load it too.
add_library(cuda_stand_in MODULE EXCLUDE_FROM_ALL ../unit/stand_ins/cuda.cpp)
set_target_properties(cuda_stand_in PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand_ins)
target_compile_options(cuda_stand_in PRIVATE -fno-sanitize=undefined)  # It has int where the header has an enum.
add_dependencies(vm_probe cuda_stand_in)
