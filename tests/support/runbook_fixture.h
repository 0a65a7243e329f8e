#pragma once

#include <filesystem>

#include "tests/support/fixture.h"
#include "tests/support/manual.h"

namespace outbox::test {

// For tests that run the commands of a section of the manual, all of them and in order.
class RunbookTest : public RelayTest {
 protected:
  explicit RunbookTest(const SandboxOptions& options = {}) : RelayTest(options) {}

  void open(const std::string& title, const std::string& page = "recovery.md") {
    steps_ = read_runbooks(page).at(title);
  }

  // Starts the runbook's next block of commands.
  Process& begin_step(const Strings& variables = {}) {
    provide("outbox-relay", relay_binary() + R"( "$@" --postgres "$DB" --amqp "$BROKER" --slot "$SLOT")");
    provide("psql", Postgres::program("psql") + R"( -X -v ON_ERROR_STOP=1 "$@")");
    const Strings settings = {"PATH=" + bin_.path() + ":" + env_or("PATH", ""), "DB=" + postgres_url,
                              "BROKER=" + amqp_url, "SLOT=" + slot};
    // With exec, a signal for a block that starts the relay reaches the relay.
    const std::string& script = steps_.at(shells_.size());
    const bool stays = script.starts_with("outbox-relay run") && lines(script).size() == 1;
    return shells_.emplace_back(Strings{"bash", "-euc", (stays ? "exec " : "") + script}, variables + settings);
  }
  Outcome step(const Strings& variables = {}) { return begin_step(variables).wait(); }

  // Delivers events 1 to 3. Returns LSN and SINCE for the moment after that.
  Strings begin_with_a_healthy_relay() {
    init();
    insert(3);
    Process& relay = start();
    wait_until_confirmed();
    EXPECT_EQ(numbers(take_all()), range(1, 3));
    return {"LSN=" + lsn_after("stopped at LSN ", relay.stop().err), "SINCE=" + now()};
  }

  // Passes over the undelivered events without a record of it.
  void advance_the_slot() {
    sql.wait_until(slot_query("NOT active"));
    sql(slot_query("pg_replication_slot_advance(slot_name, pg_current_wal_lsn())"));
  }

  void expect_the_stream_to_resume_with(int number) {
    insert();
    EXPECT_EQ(numbers(drain()), Numbers{number});
  }

  void TearDown() override {
    EXPECT_EQ(shells_.size(), steps_.size()) << "some commands were not run";
    for (Process& shell : shells_) std::cerr << (HasFailure() ? shell.report() : "");
    RelayTest::TearDown();
  }

 private:
  void provide(const std::string& program, const std::string& line) const {
    std::filesystem::permissions(bin_.write(program, "#!/bin/sh\nexec " + line + "\n"),
                                 std::filesystem::perms::owner_all);
  }

  TempDir bin_;
  Strings steps_;
  std::list<Process> shells_;
};

}  // namespace outbox::test
