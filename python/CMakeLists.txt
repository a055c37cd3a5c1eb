find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

# Optimised for speed, not size: stages and NumPy's allocations pass through it.
file(GLOB sources CONFIGURE_DEPENDS bindings/*.c bindings/*.cpp)
list(FILTER sources EXCLUDE REGEX "${other_system_sources}")
# `make wheel` asks for the stable ABI. Any other build is for the one Python that runs it.
if(SKBUILD_SABI_COMPONENT)
  set(abi STABLE_ABI)
endif()
nanobind_add_module(_core ${abi} NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
lowtide_compile_by_folder(_core)
target_link_libraries(_core PRIVATE lowtide::lowtide ${CMAKE_DL_LIBS})
set_target_properties(_core PROPERTIES
  INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/${CMAKE_INSTALL_LIBDIR}")

# See bindings/frames.h.
set(LOWTIDE_LATER_PYTHONS "" CACHE STRING
    "The interpreters of later versions, on which a stable-ABI build reads call sites too")
if(SKBUILD_SABI_COMPONENT)
  foreach(python IN LISTS LOWTIDE_LATER_PYTHONS)
    execute_process(COMMAND ${python} -c "import sysconfig; print(sysconfig.get_path('include'))"
                    OUTPUT_VARIABLE headers OUTPUT_STRIP_TRAILING_WHITESPACE
                    COMMAND_ERROR_IS_FATAL ANY)
    cmake_path(GET headers FILENAME version)
    add_library(frames_${version} OBJECT bindings/frames.c)
    target_include_directories(frames_${version} SYSTEM PRIVATE ${headers})
    set_target_properties(frames_${version} PROPERTIES POSITION_INDEPENDENT_CODE ON)
    target_link_libraries(_core PRIVATE frames_${version})
  endforeach()
endif()

install(TARGETS _core LIBRARY DESTINATION .)

# The stub generator imports the extension, so it cannot run in a cross build. An editable install
# keeps these files apart from the sources, where type checkers need a py.typed of their own.
if(NOT CMAKE_CROSSCOMPILING)
  nanobind_add_stub(_core_stub MODULE _core OUTPUT _core.pyi MARKER_FILE py.typed
                    PYTHON_PATH $<TARGET_FILE_DIR:_core> DEPENDS _core)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_core.pyi ${CMAKE_CURRENT_BINARY_DIR}/py.typed
          DESTINATION .)
endif()
