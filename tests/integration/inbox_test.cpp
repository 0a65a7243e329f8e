#include <future>
#include <vector>

#include "tests/support/fixture.h"

namespace outbox::test {
namespace {

const std::string kClaim = "inbox.claim('billing', 'a')";

class Inbox : public SandboxTest {
 protected:
  void SetUp() override { install(); }

  void install() { sql(read_file(OUTBOX_SOURCE_DIR "/schemas/inbox.sql")); }
  Strings claims() { return sql("SELECT consumer || ' ' || message_id FROM inbox.claims ORDER BY 1"); }

  // The statement's error, or else its value.
  static std::string result_of(Sql& session, const std::string& statement) {
    try {
      return session.value(statement);
    } catch (const std::runtime_error& error) {
      const std::string text = error.what();
      return text.substr(0, text.find('\n'));
    }
  }

  // What a claim gives after it has waited for a rival's, whose transaction then has that `ending`.
  std::string claim_behind_a_rival(const std::string& isolation, const std::string& ending) {
    std::future<std::string> waiter;  // outlives the rival, which would block it
    Sql rival(postgres_url);
    EXPECT_EQ(rival.value("BEGIN; SELECT " + kClaim), "t");
    waiter = std::async(std::launch::async, [&] {
      Sql session(postgres_url);
      return result_of(session, "BEGIN ISOLATION LEVEL " + isolation + "; SELECT " + kClaim);
    });
    sql.wait_until("SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'transactionid' AND datname = '" +
                   name + "'");
    rival(ending);
    return waiter.get();
  }
};

TEST_F(Inbox, GrantsAClaimOnceToEachConsumer) {
  EXPECT_TRUE(sql.holds(kClaim));
  EXPECT_FALSE(sql.holds(kClaim));
  EXPECT_TRUE(sql.holds("inbox.claim('billing', 'A')"));
  EXPECT_TRUE(sql.holds("inbox.claim('shipping', 'a')"));
  for (const std::string arguments : {"'billing', NULL", "'billing', ''", "NULL, 'a'", "'', 'a'"}) {
    EXPECT_TRUE(mentions(result_of(sql, "SELECT inbox.claim(" + arguments + ")"), {"violates"}));
  }
  EXPECT_EQ(claims(), (Strings{"billing A", "billing a", "shipping a"}));
}

TEST_F(Inbox, ADuplicateWaitsForTheOutcomeOfTheFirst) {
  EXPECT_EQ(claim_behind_a_rival("READ COMMITTED", "ROLLBACK"), "t");
  EXPECT_EQ(claim_behind_a_rival("REPEATABLE READ", "ROLLBACK"), "t");
  EXPECT_EQ(claim_behind_a_rival("READ COMMITTED", "COMMIT"), "f");
  for (const std::string isolation : {"REPEATABLE READ", "SERIALIZABLE"}) {
    sql("DELETE FROM inbox.claims");
    EXPECT_TRUE(mentions(claim_behind_a_rival(isolation, "COMMIT"), {"could not serialize"}));
    sql("BEGIN ISOLATION LEVEL " + isolation);
    EXPECT_FALSE(sql.holds(kClaim));
    sql("COMMIT");
  }
}

TEST_F(Inbox, RacingConsumersThatRollBackCauseEachEffectOnce) {
  constexpr int kMessages = 100;
  sql("CREATE TABLE effects (message int)");
  const auto consume = [this] {
    Sql session(postgres_url);
    for (int message = 1; message <= kMessages; ++message) {
      const std::string id = std::to_string(message);
      for (const char* ending : {"ROLLBACK", "COMMIT"}) {
        session("BEGIN");
        session("INSERT INTO effects SELECT n FROM (VALUES (" + id + ")) v(n) WHERE inbox.claim('billing', n::text)");
        session(ending);
      }
    }
  };
  std::vector<std::future<void>> consumers(4);
  for (auto& consumer : consumers) consumer = std::async(std::launch::async, consume);
  for (auto& consumer : consumers) consumer.get();
  EXPECT_EQ(sql.number("SELECT count(*) FROM effects"), kMessages);
  EXPECT_EQ(sql.number("SELECT count(DISTINCT message) FROM effects"), kMessages);
}

TEST_F(Inbox, PrunesOneConsumersOldestClaimsInBatches) {
  // Also pins the stored format: rows written with these columns must stay claims.
  sql("INSERT INTO inbox.claims (consumer, message_id, claimed_at) SELECT c, id, now() - days * interval '1 day' FROM "
      "(VALUES ('billing', 'c', 8), ('billing', 'a', 10), ('billing', 'b', 9), ('billing', 'd', 6), "
      "('shipping', 'a', 10)) v(c, id, days)");
  for (const std::string arguments : {"'billing', '-1 day'", "'billing', NULL", "NULL, '1d'", "'billing', '1d', 0"}) {
    EXPECT_TRUE(mentions(result_of(sql, "SELECT inbox.prune(" + arguments + ")"), {"positive keep"}));
  }
  EXPECT_FALSE(sql.holds(kClaim));
  EXPECT_EQ(sql.number("SELECT inbox.prune('billing', '7 days', 2)"), 2);
  EXPECT_EQ(claims(), (Strings{"billing c", "billing d", "shipping a"}));
  EXPECT_EQ(sql.number("SELECT inbox.prune('billing', '7 days')"), 1);
  EXPECT_EQ(sql.number("SELECT inbox.prune('billing', '7 days')"), 0);
  EXPECT_TRUE(sql.holds(kClaim));
  EXPECT_FALSE(sql.holds("inbox.claim('billing', 'd')"));
}

TEST_F(Inbox, NeedsOnlyTheDocumentedPrivileges) {
  Sql consumer(postgres.url(name, {.login = create_role("LOGIN")}));
  sql("GRANT USAGE ON SCHEMA inbox TO " + name + "; GRANT INSERT ON inbox.claims TO " + name);
  EXPECT_TRUE(consumer.holds(kClaim));
  EXPECT_FALSE(consumer.holds(kClaim));
  const std::string prune = "SELECT inbox.prune('billing', '1 microsecond')";
  EXPECT_TRUE(mentions(result_of(consumer, prune), {"permission denied"}));
  sql("GRANT SELECT, DELETE ON inbox.claims TO " + name);
  EXPECT_EQ(consumer.number(prune), 1);
}

TEST_F(Inbox, OutlastsReinstallationAndTeardown) {
  init();
  ASSERT_TRUE(sql.holds(kClaim));
  install();
  ASSERT_TRUE(exits(0, command({"teardown", "--yes"})));
  ASSERT_EQ(slots(), Strings{});
  EXPECT_FALSE(sql.holds(kClaim));
}

}  // namespace
}  // namespace outbox::test
