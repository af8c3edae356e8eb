find_package(benchmark REQUIRED)

add_executable(plan_bench EXCLUDE_FROM_ALL plan_bench.cpp)
dlrun_use(plan_bench ${core_folders} ${launcher_folders})
target_link_libraries(plan_bench PRIVATE benchmark::benchmark)
