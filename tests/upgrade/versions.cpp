#include "tests/upgrade/versions.h"

#include <stdexcept>

namespace outbox::test {
namespace {

std::string release_folder() {
  std::string folder = env_or("OUTBOX_TEST_RELEASE", "");
  if (folder.empty()) throw std::runtime_error("OUTBOX_TEST_RELEASE is not set: run scripts/test-upgrade");
  return folder;
}

}  // namespace

std::string released_binary() { return release_folder() + "/build/outbox-relay"; }

std::string released_file(const std::string& path) {
  std::string content = read_file(release_folder() + "/" + path);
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

std::int64_t UpgradeTest::schema_version() {
  if (sql.holds("to_regnamespace('outbox_relay') IS NULL")) return 0;
  return sql.number("SELECT max(version) FROM outbox_relay.schema_version");
}

Outcome UpgradeTest::init_database() {
  const std::string url = std::exchange(postgres_url, postgres.url(name));
  Outcome outcome = command(Strings{"init", "--only", "postgres"} + settings);
  postgres_url = url;
  return outcome;
}

void UpgradeTest::upgrade() {
  relay_path = relay_binary();
  if (schema_version() != 1) return;
  const Outcome outcome = init_database();
  if (outcome.status != 0 && outcome.status != 3) throw std::runtime_error(outcome.err);
}

void UpgradeTest::downgrade() {
  relay_path = released_binary();
  if (schema_version() <= 1) return;
  sql("SET client_min_messages = warning; DROP SCHEMA outbox_relay CASCADE");
  if (const Outcome outcome = init_database(); outcome.status != 0) throw std::runtime_error(outcome.err);
}

void UpgradeTest::rewind() {
  drop_slot(slot);
  if (sql.holds("to_regclass('outbox_relay.positions') IS NOT NULL")) forget_position();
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
