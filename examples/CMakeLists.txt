# Builds alone too. It uses none of the relay's code.
cmake_minimum_required(VERSION 3.25)
project(outbox-examples LANGUAGES CXX)

find_package(PkgConfig REQUIRED)
pkg_check_modules(example_clients REQUIRED IMPORTED_TARGET libpq librabbitmq)

add_library(example_service STATIC database.cpp queue.cpp service.cpp)
target_compile_features(example_service PUBLIC cxx_std_20)
target_link_libraries(example_service PRIVATE PkgConfig::example_clients)

foreach(service payment fulfilment revenue tracking)
  add_executable(${service} ${service}.cpp)
  target_link_libraries(${service} PRIVATE example_service)
endforeach()
