find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/stand_ins/[^/]*$")
add_executable(unit_tests ${sources})
target_include_directories(unit_tests PRIVATE .)
dlrun_use(unit_tests ${core_folders} ${launcher_folders})
target_link_libraries(unit_tests PRIVATE GTest::gmock_main rapidcheck)
# Optimising the tests themselves would triple their build time.
target_compile_options(unit_tests PRIVATE -O0)
# Like the product's folders, each folder of tests is compiled as one unit.
dlrun_compile_as_one_unit(unit_tests)
set_target_properties(unit_tests PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(source ${sources})
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET folder FILENAME group)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()

add_library(nvml_that_hangs MODULE stand_ins/nvml.cpp)
target_compile_definitions(nvml_that_hangs PRIVATE HANG)
target_compile_options(nvml_that_hangs PRIVATE -fno-sanitize=undefined)
add_dependencies(unit_tests cuda_stand_in nvml_stand_in nvml_that_hangs)
target_compile_definitions(unit_tests PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}" CUDA_STAND_IN="$<TARGET_FILE:cuda_stand_in>"
  NVML_STAND_IN="$<TARGET_FILE:nvml_stand_in>" NVML_THAT_HANGS="$<TARGET_FILE:nvml_that_hangs>")

include(GoogleTest)
gtest_discover_tests(unit_tests DISCOVERY_MODE PRE_TEST PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1")
