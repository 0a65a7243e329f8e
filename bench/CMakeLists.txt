# Borrows the tests' servers and processes. What it times is its own code and the shipped binary.
file(GLOB bench_sources CONFIGURE_DEPENDS *.cpp)
add_executable(bench ${bench_sources})
target_link_libraries(bench PRIVATE test_support outbox_publisher fmt::fmt PkgConfig::libpq PkgConfig::rabbitmq)
