# Compiles each folder of `target` as one file, so that its templates are instantiated once. A file-local name must
# therefore be unique in its folder. Files that already have a UNITY_GROUP keep it, and those that have options of
# their own are compiled alone.
function(raddle_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    get_property(is_grouped SOURCE ${source} PROPERTY UNITY_GROUP SET)
    if(NOT is_grouped)
      set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${folder})
    endif()
  endforeach()
endfunction()
