find_package(benchmark REQUIRED)

add_executable(plan_bench EXCLUDE_FROM_ALL plan_bench.cpp)
dlrun_use(plan_bench ${core_folders} ${launcher_folders})
target_include_directories(plan_bench PRIVATE ../unit)
target_link_libraries(plan_bench PRIVATE benchmark::benchmark)

# The benchmarks compile these inside their sandboxes. This target gives the linter a command for each.
add_library(bench_stand_ins OBJECT EXCLUDE_FROM_ALL programs/leaping_clock.cpp programs/slow_files.cpp)
