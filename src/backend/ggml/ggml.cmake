# The module that runs towers on ggml's devices, built when an installed ggml is found. ggml's prefix
# is searched for these files alone, and only the module links them, so the other libraries of a
# conda environment reach no target. -DBATON_GGML=PREFIX names a prefix; -DBATON_GGML=OFF skips it.
set(BATON_GGML ON CACHE STRING "Where ggml is installed; ON searches for it, and OFF does without")
if(NOT BATON_GGML OR CMAKE_CROSSCOMPILING)
  return()
endif()

# Nothing is remembered, so that installing or removing ggml needs no fresh build folder.
foreach(name GGML_HEADERS GGML_REGISTRY GGML_BASE)
  unset(${name} CACHE)
endforeach()
if(BATON_GGML STREQUAL ON)
  find_path(GGML_HEADERS ggml-backend.h PATH_SUFFIXES include
            HINTS ${PROJECT_SOURCE_DIR}/.ggml ENV CONDA_PREFIX)
else()
  find_path(GGML_HEADERS ggml-backend.h HINTS ${BATON_GGML}/include NO_DEFAULT_PATH)
endif()
if(GGML_HEADERS)
  get_filename_component(ggml_prefix ${GGML_HEADERS} DIRECTORY)
  set(ggml_folders HINTS ${ggml_prefix} NO_DEFAULT_PATH
                   PATH_SUFFIXES lib lib64 lib/${CMAKE_LIBRARY_ARCHITECTURE})
  find_library(GGML_REGISTRY ${CMAKE_SHARED_LIBRARY_PREFIX}ggml${CMAKE_SHARED_LIBRARY_SUFFIX}
               ${ggml_folders})
  find_library(GGML_BASE ${CMAKE_SHARED_LIBRARY_PREFIX}ggml-base${CMAKE_SHARED_LIBRARY_SUFFIX}
               ${ggml_folders})
  file(READ ${GGML_HEADERS}/ggml.h ggml_header)
  file(READ ${GGML_HEADERS}/ggml-backend.h ggml_backend_header)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${GGML_HEADERS}/ggml.h)
endif()
if(NOT GGML_REGISTRY OR NOT GGML_BASE)
  if(NOT BATON_GGML STREQUAL ON)
    message(FATAL_ERROR "${BATON_GGML} has no include/ggml-backend.h with ggml's shared libraries")
  endif()
  message(STATUS "ggml is not installed, so there will be no GPU module; see docs/gpu.md")
  return()
elseif(NOT ggml_header MATCHES "ggml_gated_delta_net\\(" OR
       NOT ggml_backend_header MATCHES "ggml_backend_tensor_get_2d\\(")
  message(WARNING "The ggml in ${ggml_prefix} is too old for the GPU module; see docs/gpu.md")
  return()
endif()
message(STATUS "Building the GPU module with the ggml in ${ggml_prefix}")

collect_sources(module_sources backend/ggml)
add_library(baton-ggml MODULE ${module_sources})
set_target_properties(baton-ggml PROPERTIES PREFIX "" SUFFIX .so BUILD_WITH_INSTALL_RPATH ON)
get_filename_component(ggml_folder ${GGML_BASE} DIRECTORY)
if(NOT ggml_folder IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
  set_target_properties(baton-ggml PROPERTIES INSTALL_RPATH ${ggml_folder})
  if(NOT APPLE) # The older kind of path, which also serves for ggml's libraries to find each other.
    target_link_options(baton-ggml PRIVATE LINKER:--disable-new-dtags)
  endif()
endif()
if(ggml_header MATCHES "ggml_prec_set_acc\\(")
  target_compile_definitions(baton-ggml PRIVATE GGML_HAS_PREC_SET_ACC)
endif()
if(ggml_header MATCHES "ggml_gated_delta_net\\([^)]*int64_t")
  target_compile_definitions(baton-ggml PRIVATE GGML_DELTA_COUNTS_SNAPSHOTS)
endif()
if(ggml_header MATCHES "ggml_ssm_scan\\([^)]*int64_t")
  target_compile_definitions(baton-ggml PRIVATE GGML_SCAN_COUNTS_SNAPSHOTS)
endif()
target_compile_options(baton-ggml PRIVATE -ftree-vectorize)
target_include_directories(baton-ggml PRIVATE include src)
target_include_directories(baton-ggml SYSTEM PRIVATE ${GGML_HEADERS})
# It has its own copy of the little that it uses of the engine, and none of the engine's libraries.
target_link_libraries(baton-ggml PRIVATE $<TARGET_FILE:engine> ${GGML_REGISTRY} ${GGML_BASE}
                      Threads::Threads m ${CMAKE_DL_LIBS})
add_dependencies(baton-ggml engine)
add_dependencies(baton baton-ggml)
