# The test of OTLP's encoding is a program of its own, since it alone needs libprotobuf and the protocol's definitions.
find_package(GTest REQUIRED)
pkg_check_modules(protobuf REQUIRED IMPORTED_TARGET protobuf)
add_executable(otlp_tests tests/integration/otlp/conformance_test.cpp)
target_compile_options(otlp_tests PRIVATE -O0)
target_link_libraries(otlp_tests PRIVATE test_support GTest::gtest_main PkgConfig::protobuf)
if(NOT "$ENV{OUTBOX_TEST_OTLP_PROTO}" STREQUAL "")
  add_test(NAME Otlp.Conformance COMMAND otlp_tests)
  set_tests_properties(Otlp.Conformance PROPERTIES LABELS integration TIMEOUT 600
                                                   ENVIRONMENT "OUTBOX_TEST_OTLP_PROTO=$ENV{OUTBOX_TEST_OTLP_PROTO}")
endif()
