find_package(benchmark REQUIRED)

add_executable(plan_bench EXCLUDE_FROM_ALL plan_bench.cpp)
target_link_libraries(plan_bench PRIVATE dlrun_cli benchmark::benchmark)
