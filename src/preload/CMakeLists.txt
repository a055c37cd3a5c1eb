# Linked as C, with every symbol defined, so that it cannot come to need the C++ library. It is
# optimised in every build, since each small malloc of a job passes through it.
add_library(lowtide_malloc MODULE jemalloc.cpp malloc.cpp operators.cpp start.cpp symbols.cpp)
target_include_directories(lowtide_malloc PRIVATE ${PROJECT_SOURCE_DIR}/include ..)
target_compile_definitions(lowtide_malloc PRIVATE LOWTIDE_LIBRARY="$<TARGET_SONAME_FILE_NAME:lowtide>")
target_compile_options(lowtide_malloc PRIVATE -O2 -Wconversion -fno-builtin -fno-exceptions
  -fno-plt -fsemantic-interposition -funwind-tables -U_GLIBCXX_ASSERTIONS)
target_link_libraries(lowtide_malloc PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(lowtide_malloc PRIVATE LINKER:-z,defs LINKER:--as-needed LINKER:--hash-style=gnu)
set_target_properties(lowtide_malloc PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON
  LINKER_LANGUAGE C
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH $ORIGIN
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(lowtide_malloc lowtide)
