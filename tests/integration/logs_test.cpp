#include <set>

#include "tests/support/fixture.h"
#include "tests/support/json.h"
#include "tests/support/parking.h"

namespace outbox::test {
namespace {

class Logs : public SandboxTest {
 protected:
  // What a relay logs about 200 good events and an unroutable one, whose id and type imitate log lines.
  std::string log_of_a_forgery(const std::string& format) {
    sql("CREATE TABLE outbox (id text, aggregate_type text, aggregate_id text, event_type text, payload jsonb)");
    init_for_placed_only(*this);
    Process& relay = start({"--log-format", format});
    sql("INSERT INTO outbox SELECT n, 'order', n, 'placed', '\"confidential\"' FROM generate_series(1, 200) n");
    const std::string forgery =
        R"(E'x"}\n{"level":"error","message":"forged"}\r\n2000-01-01 error forged\x1b[2K\u2028')";
    insert_event(*this, 0, {{"id", forgery}, {"event_type", forgery}, {"payload", R"('"confidential"')"}});
    relay.wait_for_log("deferred message");
    const Outcome outcome = relay.stop();
    EXPECT_EQ(outcome.out, "");
    EXPECT_TRUE(exits(0, outcome, {"forged"}));
    for (const std::string& unwanted :
         Strings{"\r", "\x1b", "\u2028", "confidential", password_of(postgres), password_of(broker)}) {
      EXPECT_FALSE(mentions(outcome.err, {unwanted}));
    }
    EXPECT_LT(lines(outcome.err).size(), 20U);
    return outcome.err;
  }

  static std::string password_of(const Server& server) { return lines(read_file(server.dir() + "/password")).at(0); }

  void expect_recent(const std::string& time) {
    EXPECT_TRUE(time.ends_with('Z') && sql.holds("abs(extract(epoch FROM now() - '" + time + "')) < 600")) << time;
  }
};

TEST_F(Logs, RowTextCannotForgeALineOfText) {
  for (const std::string& line : lines(log_of_a_forgery("text"))) expect_recent(line.substr(0, line.find(' ')));
}

TEST_F(Logs, RowTextCannotForgeALineOfJson) {
  std::set<std::string> levels;
  for (const std::string& line : lines(log_of_a_forgery("json"))) {
    expect_recent(json_at(line, "/time"));
    levels.insert(json_at(line, "/level"));
    EXPECT_NE(json_at(line, "/message"), "forged");
  }
  EXPECT_EQ(levels, (std::set<std::string>{"info", "warning"}));
}

TEST_F(Logs, ARefusedSettingIsReportedInJsonToo) {
  const Outcome outcome = command({"run", "--history", "plenty"}, {"OUTBOX_RELAY_LOG_FORMAT=json"});
  EXPECT_EQ(outcome.status, 2);
  EXPECT_EQ(json_at(outcome.err, "/level"), "error");
  EXPECT_TRUE(mentions(json_at(outcome.err, "/message"), {"plenty"}));
}

// An open transaction holds up slot creation in every database of its server.
class BlockedInit : public SandboxTest {
 protected:
  BlockedInit() : SandboxTest({.postgres = Tenancy::kPrivate}) {}
};

TEST_F(BlockedInit, NamesTheOpenTransactionAndGoesOnAfterIt) {
  Sql other(postgres.url());
  const std::string pid = "pid " + other.value("BEGIN; SELECT pg_backend_pid(), pg_current_xact_id()");
  const Outcome impatient = command({"init", "--timeout", "3s"});
  ASSERT_TRUE(exits(1, impatient));
  EXPECT_TRUE(mentions(lines(impatient.err).back(), {"waiting for", pid}));

  Process& patient = spawn({"init"});
  patient.wait_for_log(pid);
  other("COMMIT");
  EXPECT_TRUE(exits(0, patient.wait(), {"waiting for"}));
  EXPECT_EQ(slots(), (Strings{slot, history_slot()}));
}

TEST_F(BlockedInit, NamesAPreparedTransaction) {
  sql("ALTER SYSTEM SET max_prepared_transactions = 1");
  postgres.stop();
  postgres.start();
  sql("BEGIN; CREATE TABLE pending (); PREPARE TRANSACTION 'forgotten'");
  Process& patient = spawn({"init"});
  patient.wait_for_log("prepared transaction 'forgotten'");
  sql("ROLLBACK PREPARED 'forgotten'");
  EXPECT_TRUE(exits(0, patient.wait()));
}

}  // namespace
}  // namespace outbox::test
