find_package(Threads REQUIRED)

# Only the headers: the loader is opened at run time.
set(LOWTIDE_VULKAN auto CACHE STRING "Build the Vulkan back end: auto, on or off")
string(TOLOWER "${LOWTIDE_VULKAN}" vulkan)
if(NOT vulkan MATCHES "^(auto|on|off)$")
  message(FATAL_ERROR "LOWTIDE_VULKAN is '${LOWTIDE_VULKAN}'. Set it to auto, on or off.")
endif()
set(LOWTIDE_HAS_VULKAN OFF CACHE INTERNAL "")
if(NOT vulkan STREQUAL "off")
  find_path(Vulkan_INCLUDE_DIR vulkan/vulkan_core.h HINTS $ENV{VULKAN_SDK}/include)
  if(Vulkan_INCLUDE_DIR)
    file(STRINGS ${Vulkan_INCLUDE_DIR}/vulkan/vulkan_core.h recent REGEX "define VK_VERSION_1_3 ")
  endif()
  if(Vulkan_INCLUDE_DIR AND recent)
    set(LOWTIDE_HAS_VULKAN ON CACHE INTERNAL "")
  elseif(vulkan STREQUAL "on")
    message(FATAL_ERROR "LOWTIDE_VULKAN=on needs the Vulkan 1.3 headers. Install libvulkan-dev.")
  endif()
endif()

# The tests link these objects directly, to reach what the shared library hides.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "${other_system_sources}")
list(FILTER sources EXCLUDE REGEX "/src/preload/[^/]*$")
if(NOT LOWTIDE_HAS_VULKAN)
  list(FILTER sources EXCLUDE REGEX "/(backend/vulkan/|runtime/vulkan)[^/]*$")
endif()
add_library(lowtide_objects OBJECT ${sources})
lowtide_compile_by_folder(lowtide_objects)
if(LOWTIDE_HAS_VULKAN)
  target_include_directories(lowtide_objects SYSTEM PUBLIC ${Vulkan_INCLUDE_DIR})
  target_compile_definitions(lowtide_objects INTERFACE LOWTIDE_HAS_VULKAN)
endif()
target_include_directories(lowtide_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_compile_definitions(lowtide_objects PRIVATE LOWTIDE_VERSION="${PROJECT_VERSION}")
# A vector load of two fields that were just stored apart stalls the warm path.
target_compile_options(lowtide_objects PRIVATE -Wconversion -fno-tree-slp-vectorize)
target_link_libraries(lowtide_objects PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(lowtide_objects PROPERTIES
  POSITION_INDEPENDENT_CODE ON
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)

add_library(lowtide SHARED $<TARGET_OBJECTS:lowtide_objects>)
add_library(lowtide::lowtide ALIAS lowtide)
target_include_directories(lowtide PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(lowtide INTERFACE cxx_std_20)
target_link_libraries(lowtide PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# Never unloaded: blocks, fork handlers and threads outlive whoever opened the library.
target_link_options(lowtide PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-z,nodelete>)
set_target_properties(lowtide PROPERTIES
  SOVERSION ${PROJECT_VERSION_MAJOR}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# A sanitizer brings its own malloc.
include(CheckSymbolExists)
check_symbol_exists(__GLIBC__ features.h LOWTIDE_HAS_GLIBC)
if(LOWTIDE_HAS_GLIBC AND NOT LOWTIDE_SANITIZE)
  add_subdirectory(preload)
endif()
