# Only the code that reads input guides the fuzzer. Arithmetic keeps its speed, and code that
# follows the clock is no distraction.
collect_sources(readers format text media model chat catalog server)
list(FILTER readers EXCLUDE REGEX "/(format/(blocks|codebooks|tensor)|media/resize)\\.c$")
list(FILTER readers EXCLUDE REGEX "/(stream|reply_sender|catalog|histogram|metrics)\\.c$")
set(more_readers base/base64.c base/json_reader.c base/utf8.c compute/step.c cache/disk_store.c
                 engine/submit.c exec/transport/channel.c exec/transport/wire.c exec/pipeline/pipeline_executor.c exec/stage/layer_range.c
                 propose/remote.c hub/modelfile.c hub/modelfile_text.c)
list(TRANSFORM more_readers PREPEND "${PROJECT_SOURCE_DIR}/src/")
set_property(SOURCE ${readers} ${more_readers} DIRECTORY ${PROJECT_SOURCE_DIR}
             APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(fuzz_support STATIC ${support_sources})
target_link_libraries(fuzz_support PUBLIC test_support)
target_compile_definitions(fuzz_support PRIVATE FUZZ_DATA="${CMAKE_CURRENT_BINARY_DIR}/data")

# Each file here is a target.
add_custom_target(fuzzers)
file(GLOB sources CONFIGURE_DEPENDS *.c)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(fuzz_${name} ${source})
  target_link_libraries(fuzz_${name} PRIVATE fuzz_support)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${name})
endforeach()
