add_compile_definitions(_GNU_SOURCE)
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC front PkgConfig::CMOCKA)

if(TARGET baton-ggml)
  add_dependencies(test_support baton-ggml)
  file(CREATE_LINK ../baton-ggml.so ${CMAKE_CURRENT_BINARY_DIR}/baton-ggml.so SYMBOLIC)
endif()

# A program that cannot run exits with 77, and cmocka prints what it skips. With BATON_NO_SKIPS set,
# both fail, but for the test of ggml in a build that was told to do without it.
if("$ENV{BATON_NO_SKIPS}" STREQUAL "")
  set(skips SKIP_RETURN_CODE 77)
else()
  set(skips FAIL_REGULAR_EXPRESSION " SKIPPED ")
endif()

# Each file under unit/ is a cmocka program; each in drivers/ is a program that pytest runs.
foreach(folder unit drivers)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.c)
  foreach(source ${sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE test_support)
    set_property(SOURCE ${source} PROPERTY COMPILE_OPTIONS ${quick_build})
    if(folder STREQUAL unit)
      add_test(NAME ${name} COMMAND ${name})
      set_tests_properties(${name} PROPERTIES TIMEOUT 600 ${skips}
                           ENVIRONMENT "PATH=${PROJECT_BINARY_DIR}:$ENV{PATH}")
    endif()
  endforeach()
endforeach()

if(NOT BATON_GGML)
  set_tests_properties(ggml_test ggml_counts_test PROPERTIES SKIP_RETURN_CODE 77)
endif()
add_dependencies(pipeline_test baton-worker)
add_dependencies(engine_close_test baton-worker)
if(TARGET baton-stage)
  add_dependencies(pipeline_test baton-stage)
  add_dependencies(engine_close_test baton-stage)
endif()

if(BATON_SANITIZE STREQUAL thread)
  add_executable(race sanitizer/race.c)
  target_link_libraries(race PRIVATE Threads::Threads)
  add_test(NAME race COMMAND race)
  set_tests_properties(race PROPERTIES PASS_REGULAR_EXPRESSION "ThreadSanitizer: data race")
endif()

# What pytest loads in place of the ggml module.
add_library(mock-gpus MODULE mock/gpus.c)
set_target_properties(mock-gpus PROPERTIES PREFIX "" SUFFIX .so)
target_link_libraries(mock-gpus PRIVATE engine)

# What pytest preloads to make a part of a file unreadable.
add_library(mock-bad-sector MODULE mock/bad_sector.c)
set_target_properties(mock-bad-sector PROPERTIES PREFIX "" SUFFIX .so C_VISIBILITY_PRESET default)

# The examples see only the public header and what the shared library exports.
foreach(name generate propose)
  add_executable(${name} ../examples/${name}.c)
  target_include_directories(${name} PRIVATE ../include)
  target_link_libraries(${name} PRIVATE libbaton)
endforeach()

if(BATON_FUZZ)
  add_subdirectory(fuzz)
endif()
