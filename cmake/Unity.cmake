# Most of a source's build time goes to the standard library's headers. So the sources of each
# folder are compiled as one, and their file-local names must differ.
option(LOWTIDE_UNITY "Compile each folder's sources as one, which is three times as quick" ON)

function(lowtide_compile_by_folder target)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME name)
    # Clang's analyzer enters the sources that a file includes only if it has this word in its name.
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP "UnifiedSource_${name}")
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${LOWTIDE_UNITY} UNITY_BUILD_MODE GROUP)
endfunction()
