#include "tests/upgrade/versions.h"

#include <stdexcept>

namespace outbox::test {
namespace {

std::string required_variable(const char* name) {
  std::string value = env_or(name, "");
  if (value.empty()) throw std::runtime_error(std::string(name) + " is not set: run scripts/test-upgrade");
  return value;
}

}  // namespace

std::string released_binary() { return required_variable("OUTBOX_TEST_RELEASED_BINARY"); }

std::string released_file(const std::string& path) {
  std::string content = read_file(required_variable("OUTBOX_TEST_RELEASED_SOURCE") + "/" + path);
  if (content.empty()) throw std::runtime_error("the release has no " + path);
  return content;
}

testing::AssertionResult keeps_all(const Both<Facts>& facts) {
  if (facts.released.empty()) return testing::AssertionFailure() << "the release gave nothing to compare with";
  Strings lost;
  for (const std::string& fact : facts.released) {
    if (!facts.current.contains(fact)) lost.push_back(fact);
  }
  if (lost.empty()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "only the release has " << testing::PrintToString(lost);
}

void UpgradeTest::rewind() {
  drop_slot(slot);
  forget_position();
  copy_slot(slot + "_bookmark", slot);
}

void UpgradeTest::park_backlog(const Strings& flags) {
  rewind();
  const Strings to_nowhere = {"--exchange", "", "--routing-key", "nowhere", "--on-unroutable", "park"};
  EXPECT_EQ(drain(flags + to_nowhere), Messages{});
}

void UpgradeTest::copy_slot(const std::string& from, const std::string& to) {
  sql("SELECT pg_copy_logical_replication_slot('" + from + "', '" + to + "')");
}

}  // namespace outbox::test
