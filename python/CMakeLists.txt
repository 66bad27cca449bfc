# The native module. pip installs it in the package; any other build assembles the package in python/site.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
# CMake has this target from 3.26 on. Without it, a wheel tagged for the stable ABI would load in only one Python.
if(NOT TARGET Python::SABIModule)
  add_library(Python::SABIModule INTERFACE IMPORTED)
  target_link_libraries(Python::SABIModule INTERFACE Python::Module)
endif()

# Sets `result` to the folder of an installed Python package, without importing it, or to nothing.
function(raddle_find_python_package name result)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(u.find_spec('${name}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${result} "${folder}" PARENT_SCOPE)
endfunction()

raddle_find_python_package(nanobind nanobind_folder)
find_package(nanobind CONFIG REQUIRED HINTS ${nanobind_folder}/cmake)

# nanobind's own sources are compiled in this folder too, so the warnings are for our target alone.
get_directory_property(warnings COMPILE_OPTIONS)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS native/module.cpp native/torch_gemm.cpp
                    native/torch_loss.cpp native/torch_mlp.cpp native/torch_moe.cpp native/torch_moves.cpp
                    native/torch_packed.cpp native/torch_shortcuts.cpp native/torch_tensors.cpp native/torch_kernel.cpp
                    native/warm.cpp)
target_compile_options(_native PRIVATE ${warnings})
target_compile_definitions(_native PRIVATE RADDLE_VERSION="${PROJECT_VERSION}")
target_link_libraries(_native PRIVATE raddle)
add_dependencies(_native raddle_compile)
raddle_precompile_headers(_native <nanobind/nanobind.h> ${PROJECT_SOURCE_DIR}/src/internal/host.hpp)
# The frameworks carry other versions of fmt and nlohmann_json, whose symbols must not stand in for ours.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)

raddle_find_python_package(jaxlib jaxlib_folder)
if(EXISTS ${jaxlib_folder}/include/xla/ffi/api/ffi.h)
  target_sources(_native PRIVATE native/xla.cpp native/xla_call.cpp native/xla_plan.cpp)
  target_include_directories(_native SYSTEM PRIVATE ${jaxlib_folder}/include)
  target_compile_definitions(_native PRIVATE RADDLE_WITH_XLA)
else()
  message(WARNING "jaxlib, which has XLA's headers, is not installed: building without raddle.jax")
endif()

raddle_compile_by_folder(_native)

if(SKBUILD)
  install(TARGETS _native LIBRARY DESTINATION raddle COMPONENT python)
  if(TARGET raddle_cli)
    install(TARGETS raddle_cli RUNTIME DESTINATION raddle/_bin COMPONENT python)
  endif()
else()
  set(package ${CMAKE_CURRENT_BINARY_DIR}/site/raddle)
  set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  file(MAKE_DIRECTORY ${package})
  file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/_bin SYMBOLIC)
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/raddle raddle/*)
  list(REMOVE_ITEM entries __pycache__)
  foreach(entry IN LISTS entries)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/raddle/${entry} ${package}/${entry} SYMBOLIC)
  endforeach()
endif()
