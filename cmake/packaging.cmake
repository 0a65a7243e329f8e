# `cmake --install`, and `cpack` for a .deb. The component "program" is the binary alone.
include(GNUInstallDirs)

install(TARGETS outbox-relay COMPONENT program)
install(FILES deploy/systemd/outbox-relay.service DESTINATION lib/systemd/system)
install(FILES ${reference}/outbox-relay.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${reference}/outbox-relay.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
        RENAME outbox-relay)
install(FILES ${reference}/_outbox-relay DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions)
# Side by side as in the source tree, so that the links between them hold.
install(FILES README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY docs schemas deploy examples TYPE DOC PATTERN compose EXCLUDE)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "outbox-relay maintainers" CACHE STRING "The Maintainer field of the .deb")
set(CPACK_PACKAGE_DESCRIPTION "Streams the inserts into an outbox table from a logical replication slot,
publishes them, and moves the slot only after the broker has confirmed them.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION database)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
include(CPack)
