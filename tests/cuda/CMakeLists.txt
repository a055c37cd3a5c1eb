add_subdirectory(driver)

# The checks that `make gpu-check` runs on a card. Here they run on the stand-in.
if(NOT LOWTIDE_SANITIZE)
  add_executable(lowtide_cuda_check check/main.cpp)
  target_link_libraries(lowtide_cuda_check PRIVATE lowtide)
  add_test(NAME Cuda.TheChecksForACardPassOnTheStandIn COMMAND lowtide_cuda_check)
  set_tests_properties(Cuda.TheChecksForACardPassOnTheStandIn PROPERTIES
    ENVIRONMENT LD_LIBRARY_PATH=${CMAKE_CURRENT_BINARY_DIR}/driver)
endif()
