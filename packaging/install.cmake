# What `make install` puts where, and the Debian packages that `make deb` builds from that.

# The structs of baton.h grow, so a program is compiled again for each minor version.
set_target_properties(libbaton PROPERTIES VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME main)
install(TARGETS baton baton-worker libbaton)
install(FILES include/baton.h TYPE INCLUDE)
install(FILES README.md CHANGELOG.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright)
install(DIRECTORY docs examples DESTINATION ${CMAKE_INSTALL_DOCDIR} PATTERN __pycache__ EXCLUDE)
if(TARGET baton-stage)
  install(TARGETS baton-stage COMPONENT stage)
endif()
if(TARGET baton-ggml) # In no Debian package, since it needs the ggml that it was built with.
  install(TARGETS baton-ggml DESTINATION ${module_folder} COMPONENT ggml)
endif()

file(RELATIVE_PATH prefix_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_PREFIX})
configure_file(packaging/baton.pc baton.pc @ONLY)
configure_file(packaging/baton.service baton.service @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/baton.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES ${PROJECT_BINARY_DIR}/baton.service DESTINATION lib/systemd/system)
install(FILES packaging/baton.default DESTINATION /etc/default RENAME baton
        PERMISSIONS OWNER_READ OWNER_WRITE COMPONENT debian EXCLUDE_FROM_ALL)

# Installs what the program prints for the arguments after `folder`, as `name`.
function(install_printed name folder)
  add_custom_command(TARGET baton POST_BUILD COMMAND baton ${ARGN} > printed-${name})
  install(FILES ${PROJECT_BINARY_DIR}/printed-${name} DESTINATION ${folder} RENAME ${name})
endfunction()

# Writes `name`.gz in the build folder, with the same bytes each time.
function(write_compressed name text)
  file(WRITE ${PROJECT_BINARY_DIR}/${name} "${text}")
  execute_process(COMMAND gzip -9nf ${name} WORKING_DIRECTORY ${PROJECT_BINARY_DIR})
endfunction()

if(NOT CMAKE_CROSSCOMPILING AND NOT BATON_SANITIZE)
  set(manuals ${CMAKE_INSTALL_MANDIR}/man1)
  install_printed(baton.1.gz ${manuals} manual | gzip -9n)
  write_compressed(see-baton.1 ".so man1/baton.1\n")
  install(FILES ${PROJECT_BINARY_DIR}/see-baton.1.gz DESTINATION ${manuals} RENAME baton-worker.1.gz)
  if(TARGET baton-stage)
    install(FILES ${PROJECT_BINARY_DIR}/see-baton.1.gz DESTINATION ${manuals}
            RENAME baton-stage.1.gz COMPONENT stage)
  endif()
  install_printed(baton ${CMAKE_INSTALL_DATADIR}/bash-completion/completions completions bash)
  install_printed(baton.fish ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d completions fish)
  if(CMAKE_INSTALL_PREFIX STREQUAL /usr AND EXISTS /etc/debian_version)
    install_printed(_baton ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions completions zsh)
  else()
    install_printed(_baton ${CMAKE_INSTALL_DATADIR}/zsh/site-functions completions zsh)
  endif()
endif()

# baton-stage is a package of its own, so that only those who want several hosts get MPI.
function(last_commit result format otherwise)
  execute_process(COMMAND git log -1 --format=${format} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
                  OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT found)
    set(found ${otherwise})
  endif()
  set(${result} "${found}" PARENT_SCOPE)
endfunction()
string(TIMESTAMP now "%a, %d %b %Y %H:%M:%S +0000" UTC)
last_commit(CPACK_PACKAGE_CONTACT "%an <%ae>" "baton <root@localhost>")
last_commit(date %cD "${now}")

# Debian wants a changelog in each package. This one only names the version.
write_compressed(changelog "baton (${PROJECT_VERSION}) unstable; urgency=medium

  * Version ${PROJECT_VERSION}. CHANGELOG.md in the package baton has the changes.

 -- ${CPACK_PACKAGE_CONTACT}  ${date}\n")
install(FILES ${PROJECT_BINARY_DIR}/changelog.gz DESTINATION ${CMAKE_INSTALL_DOCDIR}
        COMPONENT debian EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "LLM inference server for your own machines")
set(CPACK_COMPONENTS_ALL main debian)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_SERVER_PACKAGE_NAME baton)
set(CPACK_DEBIAN_SERVER_DESCRIPTION
    "It answers OpenAI, Anthropic and Ollama clients, and comes with libbaton.")
set(CPACK_DEBIAN_SERVER_PACKAGE_DEPENDS ca-certificates)
set(CPACK_DEBIAN_SERVER_PACKAGE_SUGGESTS baton-stage)
file(GLOB CPACK_DEBIAN_SERVER_PACKAGE_CONTROL_EXTRA packaging/debian/*)
if(TARGET baton-stage)
  set(stage_notes DESTINATION ${CMAKE_INSTALL_DOCDIR}-stage COMPONENT stage_debian EXCLUDE_FROM_ALL)
  install(FILES ${PROJECT_BINARY_DIR}/changelog.gz ${stage_notes})
  install(FILES LICENSE RENAME copyright ${stage_notes})
  list(APPEND CPACK_COMPONENTS_ALL stage stage_debian)
  set(CPACK_DEBIAN_HOSTS_PACKAGE_NAME baton-stage)
  set(CPACK_DEBIAN_HOSTS_DESCRIPTION "This part runs one model across several machines, over MPI.")
  set(CPACK_DEBIAN_HOSTS_PACKAGE_DEPENDS "baton (= ${PROJECT_VERSION}), openmpi-bin | mpich")
endif()
include(CPack)
cpack_add_component(main GROUP server)
cpack_add_component(debian GROUP server)
cpack_add_component(stage GROUP hosts)
cpack_add_component(stage_debian GROUP hosts)
