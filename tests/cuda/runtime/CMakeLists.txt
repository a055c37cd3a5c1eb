# The stand-in for PyTorch: the driver, and a runtime on top of it to be preloaded. The runtime's
# structures change with CUDA's major version, so it takes the headers that PyTorch came with.
cmake_minimum_required(VERSION 3.21)
project(cudart_standin LANGUAGES CXX)

set(CUDA_HEADERS "" CACHE STRING "The folders of the adapter's recipe that hold CUDA's headers")

add_subdirectory(../driver driver)
add_library(cudart_standin SHARED fat_binary.cpp kernels.cpp runtime.cpp)
target_compile_features(cudart_standin PRIVATE cxx_std_20)
target_compile_options(cudart_standin PRIVATE -O1 -Wall -Wextra)
target_include_directories(cudart_standin SYSTEM PRIVATE ${CUDA_HEADERS})
target_link_libraries(cudart_standin PRIVATE cuda_standin ${CMAKE_DL_LIBS})

add_library(nvml_standin SHARED nvml.cpp)
target_link_libraries(nvml_standin PRIVATE cuda_standin)
set_target_properties(nvml_standin PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1
                                              LIBRARY_OUTPUT_DIRECTORY driver)
