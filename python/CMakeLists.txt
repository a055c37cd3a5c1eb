find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# Optimised for speed, not size: stages and NumPy's allocations pass through it.
file(GLOB sources CONFIGURE_DEPENDS bindings/*.c bindings/*.cpp)
list(FILTER sources EXCLUDE REGEX "${other_system_sources}")
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
lowtide_compile_by_folder(_core)
target_link_libraries(_core PRIVATE lowtide::lowtide)
set_target_properties(_core PROPERTIES
  INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/${CMAKE_INSTALL_LIBDIR}")

install(TARGETS _core LIBRARY DESTINATION .)

# The stub generator imports the extension, so it cannot run in a cross build. An editable install
# keeps these files apart from the sources, where type checkers need a py.typed of their own.
if(NOT CMAKE_CROSSCOMPILING)
  nanobind_add_stub(_core_stub MODULE _core OUTPUT _core.pyi MARKER_FILE py.typed
                    PYTHON_PATH $<TARGET_FILE_DIR:_core> DEPENDS _core)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_core.pyi ${CMAKE_CURRENT_BINARY_DIR}/py.typed
          DESTINATION .)
endif()
