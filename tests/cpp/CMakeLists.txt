find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
if(NOT LOWTIDE_HAS_VULKAN)
  list(FILTER sources EXCLUDE REGEX "/vulkan/[^/]*$")
endif()
if(NOT TARGET cuda_standin)
  list(FILTER sources EXCLUDE REGEX "/cuda/[^/]*$")
endif()
add_executable(lowtide_tests ${sources})
if(TARGET cuda_standin)
  target_compile_definitions(lowtide_tests PRIVATE LOWTIDE_TEST_CUDA)
  target_link_libraries(lowtide_tests PRIVATE cuda_standin)
endif()
target_include_directories(lowtide_tests PRIVATE .)
target_link_libraries(lowtide_tests PRIVATE lowtide_objects GTest::gtest_main)
target_include_directories(lowtide_tests PRIVATE ${PROJECT_SOURCE_DIR}/examples/metal)
target_link_libraries(lowtide_tests PRIVATE metal_standin)
target_compile_options(lowtide_tests PRIVATE -O0)
lowtide_compile_by_folder(lowtide_tests)
# The time limit turns a deadlock into a failure.
function(discover_tests filter asan_options)
  gtest_discover_tests(lowtide_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_FILTER ${filter}
    PROPERTIES TIMEOUT 120 ENVIRONMENT ASAN_OPTIONS=allow_user_poisoning=0${asan_options})
endfunction()
discover_tests(-Job.* "")
# A budget counts the freed memory that ASan holds back, which grows with each look at the job.
discover_tests(Job.* :quarantine_size_mb=1)
# Poisoning bypasses the warm path and adds to RSS, so it has a run of its own.
if(LOWTIDE_SANITIZE MATCHES address)
  add_test(NAME WithPoisoning
    COMMAND lowtide_tests "--gtest_filter=Poisoning.*:Model.*:Conformance.*/Host:CInterface.*")
endif()

# A sanitized library loads only into a sanitized program, which the examples are not.
if(NOT LOWTIDE_SANITIZE)
  add_test(NAME Package.ExamplesBuildAndRunAgainstTheInstalledLibrary
    COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DEXAMPLES=${PROJECT_SOURCE_DIR}/examples
            -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/package -DGENERATOR=${CMAKE_GENERATOR}
            -P ${CMAKE_CURRENT_SOURCE_DIR}/package_test.cmake)
endif()
