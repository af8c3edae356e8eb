# The program that ranks run in the QEMU guest, where Python would take seconds to start.
add_executable(vm_probe EXCLUDE_FROM_ALL probe.cpp)
target_link_libraries(vm_probe PRIVATE nlohmann_json::nlohmann_json)
