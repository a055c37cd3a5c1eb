find_package(benchmark REQUIRED)

add_executable(lowtide_warm warm.cpp)
target_link_libraries(lowtide_warm PRIVATE lowtide::lowtide benchmark::benchmark ${CMAKE_DL_LIBS})

# Two peers that Debian lacks. `make bench` gets them from conda-forge if it has micromamba.
find_path(VMA_INCLUDE_DIR vk_mem_alloc.h PATH_SUFFIXES vma)
if(VMA_INCLUDE_DIR AND LOWTIDE_HAS_VULKAN)
  target_include_directories(lowtide_warm SYSTEM PRIVATE ${VMA_INCLUDE_DIR})
  target_compile_definitions(lowtide_warm PRIVATE LOWTIDE_BENCH_VMA)
endif()
find_library(MIMALLOC_3 libmimalloc.so.3)
if(MIMALLOC_3)
  target_compile_definitions(lowtide_warm PRIVATE LOWTIDE_BENCH_MIMALLOC="${MIMALLOC_3}")
endif()

add_executable(lowtide_threads threads.cpp)
target_link_libraries(lowtide_threads PRIVATE lowtide::lowtide ${CMAKE_DL_LIBS})

add_executable(lowtide_small_mallocs small_mallocs.cpp)

add_executable(lowtide_scale scale.cpp)
target_link_libraries(lowtide_scale PRIVATE lowtide_objects)

add_executable(lowtide_metal metal.cpp)
target_link_libraries(lowtide_metal PRIVATE lowtide::lowtide metal_standin)

if(LOWTIDE_HAS_VULKAN AND NOT LOWTIDE_BUILD_EXAMPLES)
  add_subdirectory(${PROJECT_SOURCE_DIR}/examples/vulkan ${PROJECT_BINARY_DIR}/examples/vulkan)
endif()
