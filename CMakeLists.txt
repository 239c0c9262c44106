cmake_minimum_required(VERSION 3.18)
project(baton VERSION 0.3.0 LANGUAGES C)

option(BATON_TESTS "Build the tests" OFF)
option(BATON_FUZZ "With the tests, build the fuzz targets, which need Clang" OFF)
option(BATON_WERROR "Treat warnings as errors" OFF)
set(BATON_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# Assertions stay on in every build: they guard against bugs, and none is in an inner loop.
set(CMAKE_C_FLAGS_RELEASE "-O2 -g1")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# A fused multiply-add rounds differently, so only the source may ask for one.
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -ffp-contract=off)
add_compile_definitions(_XOPEN_SOURCE=700 _FILE_OFFSET_BITS=64 PCRE2_CODE_UNIT_WIDTH=8)
if(BATON_WERROR)
  add_compile_options(-Werror)
endif()
if(BATON_SANITIZE)
  add_compile_options(-fsanitize=${BATON_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${BATON_SANITIZE})
  # An empty array may be NULL, and its end NULL + 0. GCC's UBSan allows that, and Clang's with this.
  add_compile_options($<$<C_COMPILER_ID:Clang>:-fno-delete-null-pointer-checks>)
  add_compile_definitions(BATON_UNSPECIALISED)
  find_program(LLD ld.lld)
  add_link_options($<$<BOOL:${LLD}>:-fuse-ld=lld>)
  # For code that takes longer to build than to test. UBSan knows objects' sizes only from -O1.
  if(CMAKE_C_COMPILER_ID STREQUAL Clang)
    set(quick_build -O1 -mllvm -fast-isel -mllvm -optimize-regalloc=0)
  elseif(BATON_SANITIZE STREQUAL thread)
    set(quick_build -O0)
    # Only GCC instruments wide vectors, but before GCC 13 its runtime is half as fast as Clang's.
    find_program(CLANG clang)
    if(CLANG AND CMAKE_C_COMPILER_VERSION VERSION_LESS 13)
      foreach(rule LINK_EXECUTABLE CREATE_SHARED_LIBRARY CREATE_SHARED_MODULE)
        string(REPLACE <CMAKE_C_COMPILER> ${CLANG} CMAKE_C_${rule} "${CMAKE_C_${rule}}")
      endforeach()
    endif()
  endif()
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(ENGINE_DEPS REQUIRED IMPORTED_TARGET json-c libpcre2-8 libutf8proc
                  libcrypto libxxhash libjpeg libpng libwebp libwebpdemux hwloc>=2.4
                  sndfile libmpg123 vorbisfile soxr zlib)
find_package(GIF 5.1 REQUIRED) # Only Debian's has a file for pkg-config.
pkg_check_modules(FRONT_DEPS REQUIRED IMPORTED_TARGET libmicrohttpd libcurl libedit zlib libzstd)

function(collect_sources result)
  list(TRANSFORM ARGN PREPEND "${PROJECT_SOURCE_DIR}/src/")
  list(TRANSFORM ARGN APPEND "/*.c")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

# The engine: everything behind include/baton.h.
collect_sources(engine_sources base format text media compute model backend cache sched sample
                exec propose engine)
list(FILTER engine_sources EXCLUDE REGEX "/src/backend/ggml/")

# The C library shows more than POSIX only to this folder, so that a port need look nowhere else.
collect_sources(system_sources base/os)
set_property(SOURCE ${system_sources} APPEND PROPERTY COMPILE_DEFINITIONS _GNU_SOURCE)

include(GNUInstallDirs)
set(module_folder ${CMAKE_INSTALL_LIBDIR}/baton)
file(RELATIVE_PATH module_from_program ${CMAKE_INSTALL_FULL_BINDIR}
     ${CMAKE_INSTALL_FULL_LIBDIR}/baton)
set_property(SOURCE src/backend/module.c APPEND PROPERTY COMPILE_DEFINITIONS
             MODULE_FOLDER_FROM_PROGRAM="${module_from_program}")

# Only an instruction set's own folder is built with it, so one binary runs on every CPU.
function(instruction_set folder processors)
  collect_sources(sources backend/cpu/${folder})
  if(CMAKE_SYSTEM_PROCESSOR MATCHES ${processors})
    set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS ${ARGN})
  else()
    list(REMOVE_ITEM engine_sources ${sources})
    set(engine_sources ${engine_sources} PARENT_SCOPE)
  endif()
endfunction()
instruction_set(avx2 "x86_64|AMD64" -mavx2 -mfma -mf16c)
instruction_set(avxvnni "x86_64|AMD64" -mavx2 -mavxvnni -mfma -mf16c)
instruction_set(avx512 "x86_64|AMD64" -mavx512f -mavx512bw -mavx512vl -mavx512vnni -mfma -mf16c)
instruction_set(neon "aarch64|arm64" -march=armv8.2-a+dotprod)
# Before Clang 16, a function cannot ask for these by itself.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set_property(SOURCE src/bench/peak.c APPEND PROPERTY COMPILE_OPTIONS -march=armv8.2-a+dotprod)
endif()

# These hold plain loops that are written to be vectorised.
collect_sources(loop_sources format media compute backend sample)
set_property(SOURCE ${loop_sources} APPEND PROPERTY COMPILE_OPTIONS -O3 -fno-math-errno
             -fno-trapping-math)

collect_sources(cold_sources model exec propose engine chat hub catalog server bench cli)
set_property(SOURCE ${cold_sources} APPEND PROPERTY COMPILE_OPTIONS ${quick_build})

# The name by which baton and its other programs know that they are one build. A reply's
# system_fingerprint has it too, and any source may shape a reply.
file(GLOB_RECURSE named_sources RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS src/*.[ch])
string(REPLACE ";" "\n" named_lines "include/baton.h;${named_sources}")
file(GENERATE OUTPUT named_sources.txt CONTENT "${named_lines}")
add_custom_command(OUTPUT build_name.c
  COMMAND ${CMAKE_COMMAND} -DVERSION=${PROJECT_VERSION} -DOUTPUT=${PROJECT_BINARY_DIR}/build_name.c
          -DLIST=${PROJECT_BINARY_DIR}/named_sources.txt -P scripts/build_name.cmake
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  DEPENDS include/baton.h ${named_sources} ${PROJECT_BINARY_DIR}/named_sources.txt)

add_library(engine_objects OBJECT ${engine_sources} build_name.c)
target_include_directories(engine_objects PUBLIC include src)
target_link_libraries(engine_objects PUBLIC PkgConfig::ENGINE_DEPS GIF::GIF Threads::Threads m
                      ${CMAKE_DL_LIBS})
add_library(engine STATIC)
target_link_libraries(engine PUBLIC engine_objects)
add_library(libbaton SHARED)
target_link_libraries(libbaton PRIVATE engine_objects)
set_target_properties(libbaton PROPERTIES OUTPUT_NAME baton)
if(NOT APPLE)
  # GNU ld exports these marks of its own whenever a library that is linked does.
  set(exports ${PROJECT_BINARY_DIR}/exports.map)
  file(GENERATE OUTPUT ${exports} CONTENT "{ local: __bss_start; _edata; _end; };\n")
  target_link_options(libbaton PRIVATE LINKER:--version-script=${exports})
endif()

# The front end: what the baton program adds to the engine.
collect_sources(front_sources chat hub catalog server bench cli)
file(GLOB page_files CONFIGURE_DEPENDS web/* docs/openapi.json)
add_custom_command(OUTPUT page_files.c DEPENDS ${page_files} scripts/embed.cmake
                   COMMAND ${CMAKE_COMMAND} "-DFILES=${page_files}" -DOUTPUT=page_files.c
                           -P ${PROJECT_SOURCE_DIR}/scripts/embed.cmake VERBATIM)
add_library(front STATIC ${front_sources} page_files.c)
target_link_libraries(front PUBLIC engine PkgConfig::FRONT_DEPS)

add_executable(baton src/programs/baton/main.c)
target_link_libraries(baton PRIVATE front)

# The program of each stage that is a child of baton, on the CPU or on a GPU.
add_executable(baton-worker src/programs/worker/main.c)
target_link_libraries(baton-worker PRIVATE engine)
add_dependencies(baton baton-worker)

# The program of each stage on a list of hosts, and the only one that links MPI.
# -DMPI_EXECUTABLE_SUFFIX=.mpich chooses among Debian's; -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON skips it.
if(NOT CMAKE_CROSSCOMPILING)
  find_package(MPI QUIET COMPONENTS C)
endif()
if(MPI_C_FOUND)
  collect_sources(stage_sources programs/stage)
  add_executable(baton-stage ${stage_sources})
  target_link_libraries(baton-stage PRIVATE engine MPI::MPI_C)
  target_compile_definitions(baton-stage PRIVATE MPI_LAUNCHER="${MPIEXEC_EXECUTABLE}")
  add_dependencies(baton baton-stage)
endif()

include(src/backend/ggml/ggml.cmake)
include(packaging/install.cmake)

if(BATON_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
