# The man page and the shell completions, written from the settings table by a program that is not installed.
file(GLOB reference_sources CONFIGURE_DEPENDS cli/reference/*.cpp)
add_executable(write-reference ${reference_sources})
target_compile_options(write-reference PRIVATE -O0)
target_link_libraries(write-reference PRIVATE outbox_cli)

set(reference ${PROJECT_BINARY_DIR}/reference)
add_custom_command(OUTPUT ${reference}/outbox-relay.1 ${reference}/outbox-relay.bash ${reference}/_outbox-relay
                   COMMAND ${CMAKE_COMMAND} -E make_directory ${reference}
                   COMMAND write-reference ${reference}
                   DEPENDS write-reference)
add_custom_target(reference-files ALL DEPENDS ${reference}/outbox-relay.1)
