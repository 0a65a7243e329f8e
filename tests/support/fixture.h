// The GoogleTest side of the support library. A suite looks like this:
//
//   class Delivery : public RelayTest {};
//   FOR_EACH_PLUGIN(Delivery);
//
//   TEST_P(Delivery, SendsABacklog) {
//     init();
//     insert(3);
//     EXPECT_EQ(numbers(drain()), range(1, 3));
//   }
//
// Suites whose names start with "Slow" run only in `scripts/test --full`. To run some tests without CTest:
//
//   scripts/with-servers build/tests/integration_tests --gtest_filter='Delivery.*'
#pragma once

#include <gtest/gtest.h>

#include <iostream>
#include <string>

#include "tests/support/sandbox.h"

namespace outbox::test {

// For behaviour that does not depend on the plugin. Prints the relay's output if the test fails.
class SandboxTest : public testing::Test, public Sandbox {
 protected:
  explicit SandboxTest(const SandboxOptions& options = {}, const std::string& plugin_name = plugins().front())
      : Sandbox(plugin_name, options) {}

  void TearDown() override {
    if (HasFailure()) std::cerr << transcript();
  }
};

class RelayTest : public testing::WithParamInterface<std::string>, public SandboxTest {
 protected:
  explicit RelayTest(const SandboxOptions& options = {}) : SandboxTest(options, GetParam()) {}
};

// These two have a server to themselves. A broker takes seconds to boot, so prefer a Proxy where it will do.
class PrivatePostgresTest : public RelayTest {
 protected:
  PrivatePostgresTest() : RelayTest({.postgres = Tenancy::kPrivate}) {}
};

class PrivateBrokerTest : public RelayTest {
 protected:
  PrivateBrokerTest() : RelayTest({.broker = Tenancy::kPrivate}) {}
};

#define FOR_EACH_PLUGIN(suite) \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(plugins()), [](const auto& test) { return test.param; })

// For a suite in which the plugin plays no part. Its name decides which it gets, so that both have their share.
#define FOR_ONE_PLUGIN(suite)                                                                        \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(plugins().at(sizeof #suite % plugins().size())), \
                           [](const auto& test) { return test.param; })

inline testing::AssertionResult mentions(const std::string& text, const Strings& parts) {
  for (const std::string& part : parts) {
    if (text.find(part) == std::string::npos) return testing::AssertionFailure() << "no '" << part << "' in:\n" << text;
  }
  return testing::AssertionSuccess() << text;
}

// Whether a command exited with `status` and named all of `parts`: on stderr if it failed, else on either stream.
inline testing::AssertionResult exits(int status, const Outcome& outcome, const Strings& parts = {}) {
  if (outcome.status != status) return testing::AssertionFailure() << "exit " << outcome.status << ":\n" << outcome.err;
  return mentions(status == 0 ? outcome.out + outcome.err : outcome.err, parts);
}

// Whether a command exited with `status` and named none of `parts`, on either stream. One that crashes names nothing.
inline testing::AssertionResult exits_without(int status, const Outcome& outcome, const Strings& parts) {
  for (const std::string& part : parts) {
    if (const auto found = mentions(outcome.out + outcome.err, {part}))
      return testing::AssertionFailure() << "'" << part << "' in:\n" << found.message();
  }
  return exits(status, outcome);
}

}  // namespace outbox::test
