# So that a file which has moved cannot leave a list unnoticed.
function(name_sources result)
  list(TRANSFORM ARGN PREPEND "${PROJECT_SOURCE_DIR}/src/")
  list(TRANSFORM ARGN APPEND .c)
  foreach(source ${ARGN})
    if(NOT EXISTS ${source})
      message(FATAL_ERROR "tests/fuzz/CMakeLists.txt names ${source}, which is not there")
    endif()
  endforeach()
  set(${result} ${ARGN} PARENT_SCOPE)
endfunction()

# Only the code that reads input guides the fuzzer. Arithmetic keeps its speed, and code that
# follows the clock is no distraction.
collect_sources(readers format text media model chat catalog server)
name_sources(others format/blocks format/codebooks format/types media/resize media/audio/mel
             chat/stream
             catalog/catalog catalog/histogram server/http/reply_sender server/admin/metrics)
list(REMOVE_ITEM readers ${others})
name_sources(more_readers base/base64 base/json_reader base/utf8 compute/step cache/disk_store
             engine/submit exec/transport/channel exec/transport/wire exec/stage/layer_range
             exec/pipeline/pipeline_executor propose/remote hub/modelfile hub/modelfile_text)
set_property(SOURCE ${readers} ${more_readers} DIRECTORY ${PROJECT_SOURCE_DIR}
             APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(fuzz_support STATIC ${support_sources})
target_link_libraries(fuzz_support PUBLIC test_support)
target_compile_definitions(fuzz_support PRIVATE FUZZ_DATA="${CMAKE_CURRENT_BINARY_DIR}/data")

# Each file here is a target.
file(GLOB sources CONFIGURE_DEPENDS *.c)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(fuzz_${name} ${source})
  target_link_libraries(fuzz_${name} PRIVATE fuzz_support)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endforeach()
