// Scripts and supervisors tell a mistake (2) from a gap (3) and from trouble that may pass (1) by the exit status.
#include <functional>
#include <map>

#include "tests/support/parking.h"
#include "tests/support/proxy.h"
#include "tests/upgrade/versions.h"

namespace outbox::test {
namespace {

const std::vector<Strings> kVerbsThatEnd = {
    {"run", "--drain"},    {"check"},          {"status"},   {"replay", "--from-lsn", "earliest"},
    {"backfill", "--all"}, {"parked", "list"}, {"teardown"}, {"init"},
};

class ExitStatuses : public UpgradeTest {
 protected:
  void expect_the_same_failure(const Strings& arguments, const Strings& environment = {}) {
    const auto [released, current] = with_both([&] { return command(arguments, environment); });
    const std::string what = testing::PrintToString(environment + arguments);
    EXPECT_NE(released.status, 0) << what << " is no mistake";
    EXPECT_EQ(current.status, released.status) << what << "\n" << current.err;
  }

  // A version may note what it finds, so each gets a database of its own to set up and meet the `trouble` in.
  void expect_the_same_statuses(int status_of_run, const std::function<void(Sandbox&)>& trouble) {
    const auto [released, current] = with_both([&] {
      Sandbox box(plugin);
      box.relay_path = relay_path;
      box.init();
      trouble(box);
      std::map<std::string, int> statuses;
      for (const Strings& verb : kVerbsThatEnd) statuses[verb.front()] = box.command(verb).status;
      return statuses;
    });
    EXPECT_EQ(released.at("run"), status_of_run) << "the trouble is not what this test means it to be";
    EXPECT_EQ(current, released);
  }
};
FOR_EACH_PLUGIN(ExitStatuses);

TEST_P(ExitStatuses, WrongUsage) {
  init();
  const TempDir dir;
  for (const Strings& arguments : std::vector<Strings>{
           {},
           {"publish"},
           {"status", "extra"},
           {"status", "--jsno"},
           {"status", "--drain"},
           {"status", "--timeout", "5"},
           {"status", "--config", dir.path() + "/missing.toml"},
           {"status", "--config", dir.write("broken.toml", "slot = ")},
           {"status", "--config", dir.write("unknown.toml", "solt = 'a'")},
           {"run", "--drain", "--format", "xml"},
           {"run", "--drain", "--retain", "1d"},
           {"run", "--drain", "--routing-key", "{no_such_column}"},
           {"run", "--drain", "--column", "payload=no_such_column"},
           {"run", "--drain", "--header", "outbox_lsn=1"},
           {"init", "--table", "no_such_table"},
           {"replay"},
           {"replay", "--from-lsn", "2/0", "--to-lsn", "1/0"},
           {"backfill"},
           {"backfill", "--where", "no_such_column"},
           {"backfill", "--all", "--take-over", "--dry-run"},
           {"parked"},
           {"parked", "retry"},
           {"parked", "discard", "no-such-id"},
       }) {
    expect_the_same_failure(arguments);
  }
  expect_the_same_failure({"status"}, {"OUTBOX_RELAY_SOLT=a"});
  expect_the_same_failure({"status"}, {"OUTBOX_RELAY_HISTORY=much"});
}

TEST_P(ExitStatuses, NoSetUp) {
  for (const Strings& verb : {Strings{"run", "--drain"}, {"check"}, {"status"}, {"replay", "--since", "1m"}}) {
    expect_the_same_failure(verb);
  }
}

TEST_P(ExitStatuses, WrongPasswords) {
  init();
  insert();
  amqp_url = broker.url(name, {.login = "admin:wrong"});
  for (const Strings& verb : {Strings{"run", "--drain"}, {"check"}, {"init"}}) expect_the_same_failure(verb);
  amqp_url = broker.url(name);
  postgres_url = postgres.url(name, {.login = "admin:wrong"});
  for (const Strings& verb : kVerbsThatEnd) expect_the_same_failure(verb);
}

TEST_P(ExitStatuses, ServersThatAreAway) {
  init();
  insert();
  Proxy dead_end(0);
  dead_end.refuse(true);
  const Strings briefly = {"--timeout", "300ms"};
  expect_the_same_failure({"healthcheck", "--listen", "127.0.0.1:" + std::to_string(dead_end.port())});
  amqp_url = broker.url(name, {.port = dead_end.port()});
  for (const Strings& verb : {Strings{"run", "--drain"}, {"check"}, {"init"}}) expect_the_same_failure(verb + briefly);
  amqp_url = broker.url(name);
  postgres_url = postgres.url(name, {.port = dead_end.port()});
  for (const Strings& verb : kVerbsThatEnd) expect_the_same_failure(verb + briefly);
}

TEST_P(ExitStatuses, WhatCannotBeDoneNow) {
  init();
  insert_event(*this, 1, kForbiddenHeader);
  expect_the_same_failure({"run", "--drain", "--timeout", "500ms", "--on-invalid", "hold"});
  expect_the_same_failure({"parked", "add", "held-by-nobody", "--timeout", "500ms"});
  expect_the_same_failure({"teardown", "--yes"});
  expect_the_same_failure({"replay", "--from-lsn", "0/1"});
}

TEST_P(ExitStatuses, ALostSlot) {
  expect_the_same_statuses(3, [](Sandbox& box) { box.drop_slot(box.slot); });
}

TEST_P(ExitStatuses, ALostHistorySlot) {
  expect_the_same_statuses(0, [](Sandbox& box) { box.drop_slot(box.history_slot()); });
}

TEST_P(ExitStatuses, ARecreatedTable) {
  expect_the_same_statuses(3,
                           [](Sandbox& box) { box.sql("DROP TABLE outbox; " + released_file("schemas/outbox.sql")); });
}

}  // namespace
}  // namespace outbox::test
