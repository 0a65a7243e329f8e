#include <csignal>

#include "tests/support/checker.h"
#include "tests/support/fixture.h"
#include "tests/support/proxy.h"

namespace outbox::test {
namespace {

const Strings kImpatient = kFrequentChecks + Strings{"--timeout", "2s"};

class DatabaseRestart : public PrivatePostgresTest {
 protected:
  void SetUp() override {
    amqp_url = broker.url(name, {.port = to_broker_.port()});
    init();
    sql("ALTER DATABASE " + name + " SET wal_sender_timeout = '1h'");
  }

  // No timeout, of the relay or of the server, ends this one's stream while the test lasts.
  void start_patient(const Strings& flags) {
    start(Strings{"--timeout", "1h", "--confirm-timeout", "1h", "--heartbeat", "1h"} + flags);
  }

  // Needs a broker that is out of reach.
  void leave_events_pending(Checker& checker) {
    checker.wait_for_commits(50);
    const std::string written = wal_lsn();
    sql.wait_until(walsender_query("sent_lsn >= '" + written + "'"));
    checker.witness_fault("events are pending", [&] { return confirmed_lsn() < parse_lsn(written); });
  }

  void expect_recovery(Checker& checker) {
    postgres.start();
    to_broker_.refuse(false);
    to_broker_.thaw();
    checker.start_writing();
    checker.wait_for_commits();
    EXPECT_EQ(checker.finish().failures(), "");
  }

  void expect_quick_fast_shutdown(Checker& checker) {
    leave_events_pending(checker);
    postgres.stop();
    expect_recovery(checker);
  }

  Proxy to_broker_{broker.port()};
};
FOR_ONE_PLUGIN(DatabaseRestart);

TEST_P(DatabaseRestart, LosesNothingInARestartOrACrash) {
  Process& relay = start();
  to_broker_.delay(20ms);
  Checker checker(*this);
  for (const auto end : {&Server::stop, &Server::kill}) {
    checker.wait_for_commits(100);
    const std::size_t streams = relay.count_logged("streaming from slot");
    (postgres.*end)();
    postgres.start();
    checker.witness_fault("it streams again", [&] { return relay.count_logged("streaming from slot") > streams; });
  }
  checker.wait_for_commits();
  EXPECT_EQ(checker.finish().failures(), "");
}

TEST_P(DatabaseRestart, FastShutdownIsQuickWhileTheBrokerIsDown) {
  start_patient({"--check-interval", "1h"});
  Checker checker(*this);
  to_broker_.refuse(true);
  to_broker_.cut();
  expect_quick_fast_shutdown(checker);
}

TEST_P(DatabaseRestart, FastShutdownIsQuickWhileTheWindowIsFull) {
  start_patient({"--check-interval", "1h", "--max-in-flight", "5"});
  to_broker_.freeze();
  Checker checker(*this);
  expect_quick_fast_shutdown(checker);
}

TEST_P(DatabaseRestart, SmartShutdownEndsWithEventsPending) {
  start_patient(kFrequentChecks);
  to_broker_.freeze();
  Checker checker(*this);
  leave_events_pending(checker);
  // A smart shutdown waits for every session, so the test ends its own.
  checker.stop_writing();
  EXPECT_THROW(sql("SELECT pg_terminate_backend(pg_backend_pid())"), std::runtime_error);
  postgres.signal(SIGTERM);
  wait_until("PostgreSQL has shut down", [&] { return !postgres.running(); });
  expect_recovery(checker);
}

class HalfOpenDatabaseLink : public RelayTest {
 protected:
  void SetUp() override {
    postgres_url = postgres.url(name, {.port = to_postgres_.port()});
    init();
    require_frequent_reports();
  }

  void expect_reconnect_after_stranding(int client_port) {
    Checker checker(*this);
    checker.wait_for_commits();
    const std::size_t connections = to_postgres_.connections();
    to_postgres_.strand(client_port);
    checker.witness_fault("it reconnects", [&] { return to_postgres_.connections() > connections; });
    EXPECT_EQ(checker.finish().failures(), "");
  }

  Proxy to_postgres_{postgres.port()};
};
FOR_ONE_PLUGIN(HalfOpenDatabaseLink);

TEST_P(HalfOpenDatabaseLink, IsReplaced) {
  Process& relay = start(kImpatient);
  expect_reconnect_after_stranding(0);
  relay.wait_for_log("has not answered for 2s");
}

TEST_P(HalfOpenDatabaseLink, IsReplacedWhenOnlyTheStreamIsAffected) {
  start(kFrequentChecks + Strings{"--timeout", "1h"});  // a check finds that the sender has gone
  expect_reconnect_after_stranding(std::stoi(sql.value(walsender_query("client_port"))));
}

// Reconnecting would start the same decode again, for ever.
class SilentSender : public PrivatePostgresTest {
 protected:
  void SetUp() override {
    init();
    require_frequent_reports();
  }

  void expect_patience(Checker& checker, std::size_t connections, const std::function<void()>& end_silence) {
    checker.witness_fault("it warns", [&] { return relay_->count_logged("WAL sender has gone silent") > 0; });
    checker.wait_for_commits(200);
    EXPECT_EQ(relay_->count_logged("streaming from slot"), connections);
    end_silence();
    const Verdict verdict = checker.finish();
    EXPECT_EQ(verdict.failures(), "");
    EXPECT_EQ(verdict.duplicates, 0U);
    EXPECT_LE(relay_->count_logged("streaming from slot"), connections + relay_->count_logged("while they run again"));
  }

  Process* relay_ = nullptr;
};
FOR_EACH_PLUGIN(SilentSender);

TEST_P(SilentSender, ALongDecodeIsWaitedOut) {
  // Printing an enum reads pg_enum, so a lock on that makes decoding one row last as long as the test likes.
  sql("CREATE TYPE mood AS ENUM ('calm'); ALTER TABLE outbox ADD mood mood DEFAULT 'calm'");
  relay_ = &start(kImpatient);
  Sql locker(postgres.url(name));
  locker("BEGIN; LOCK pg_enum");
  Checker checker(*this);
  sql.wait_until(slot_query("cardinality(pg_blocking_pids(active_pid)) > 0"));
  // A wait for a lock first makes the relay give up early decoding.
  expect_patience(checker, plugin == "pgoutput" ? 2 : 1, [&] { locker("COMMIT"); });
}

TEST_P(SilentSender, AStalledProcessIsWaitedOut) {
  relay_ = &start(kImpatient);
  Checker checker(*this);
  checker.wait_for_commits();
  // A process that is stopped while it holds an internal lock would stall the writers too.
  checker.stop_writing();
  wait_until_confirmed();
  const pid_t sender = std::stoi(sql.value(slot_query("active_pid")));
  checked(kill(sender, SIGSTOP), "kill");
  checker.start_writing();
  expect_patience(checker, 1, [&] { checked(kill(sender, SIGCONT), "kill"); });
}

}  // namespace
}  // namespace outbox::test
