# Programs that the cluster tests run. They need no test library, and are built only by name.
add_executable(hostlist_tool EXCLUDE_FROM_ALL hostlist_tool.cpp)
target_link_libraries(hostlist_tool PRIVATE dlrun_core)
