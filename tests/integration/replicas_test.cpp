#include <csignal>

#include "tests/support/checker.h"
#include "tests/support/fixture.h"
#include "tests/support/proxy.h"

namespace outbox::test {
namespace {

bool streams(const Process& relay) { return relay.count_logged("streaming from slot") > 0; }

// While a frozen relay has a transaction open, nobody can create a slot on its server.
class Replicas : public PrivatePostgresTest {
 protected:
  void SetUp() override { init(); }

  Process& start_standby() {
    Process& standby = spawn({"run"});
    standby.wait_for_log("waiting as a standby");
    return standby;
  }
};
FOR_ONE_PLUGIN(Replicas);

TEST_P(Replicas, OneStandbyTakesOverFromEachKilledRelay) {
  Process& first = start();
  Process* second = &start_standby();
  Process* third = &start_standby();
  Checker checker(*this);
  checker.wait_for_commits(100);
  EXPECT_FALSE(streams(*second) || streams(*third));

  first.signal(SIGKILL);
  wait_until("a standby takes over", [&] { return streams(*second) || streams(*third); });
  if (streams(*third)) std::swap(second, third);
  checker.wait_for_commits(100);
  EXPECT_FALSE(streams(*third));

  second->signal(SIGKILL);
  wait_until("the last standby takes over", [&] { return streams(*third); });
  checker.witness_fault("two relays are dead", [&] { return !first.running() && !second->running(); });
  checker.wait_for_commits();
  EXPECT_EQ(checker.finish().failures(), "");
}

TEST_P(Replicas, ACleanHandOverMakesNoDuplicates) {
  Process& first = start();
  EXPECT_TRUE(exits(0, start_standby().stop()));
  Process& standby = start_standby();
  Checker checker(*this);
  checker.wait_for_commits(100);
  EXPECT_TRUE(exits(0, first.stop()));
  checker.witness_fault("the standby takes over", [&] { return streams(standby); });
  checker.wait_for_commits();
  const Verdict verdict = checker.finish();
  EXPECT_EQ(verdict.failures(), "");
  EXPECT_EQ(verdict.duplicates, 0U);
}

TEST_P(Replicas, AVanishedHostIsReplacedAfterWalSenderTimeoutAndReturnsAsAStandby) {
  require_frequent_reports();
  Proxy to_postgres(postgres.port());
  Proxy to_broker(broker.port());
  postgres_url = postgres.url(name, {.port = to_postgres.port()});
  amqp_url = broker.url(name, {.port = to_broker.port()});
  Process& first = start();
  postgres_url = postgres.url(name);
  amqp_url = broker.url(name);
  Process& standby = start_standby();
  Checker checker(*this);
  checker.wait_for_commits();

  // The broker goes first, so that the host has messages on their way when it returns.
  to_broker.freeze();
  checker.wait_for_commits();
  to_postgres.freeze();
  wait_until("the standby takes over", [&] { return streams(standby); });
  wait_until_confirmed();

  to_broker.thaw();
  to_postgres.thaw();
  checker.witness_fault("the host is back", [&] { return first.count_logged("waiting as a standby") > 0; });
  checker.wait_for_commits();
  EXPECT_EQ(checker.finish().failures(), "");
}

TEST_P(Replicas, ARelayThatFreezesWhileSettingAnEventAsideDoesNotBlockItsSuccessor) {
  for (const auto& [policy, table] : {std::pair{"park", "outbox_relay.parked"}, {"defer", "outbox_relay.deferred"}}) {
    const Strings flags = {"--on-unroutable", policy, "--exchange", "amq.topic", "--timeout", "3s"};
    Process& frozen = start(flags);
    wait_until_confirmed();
    Sql locker(postgres.url(name));
    locker("BEGIN; LOCK " + std::string{table} + " IN SHARE MODE");
    insert();
    sql.wait_until(
        "EXISTS (SELECT FROM pg_locks WHERE relation = 'outbox_relay.set_aside_events'::regclass AND NOT granted)");
    frozen.signal(SIGSTOP);
    locker("COMMIT");
    sql(slot_query("pg_terminate_backend(active_pid)"));

    Process& successor = start(flags);
    wait_until_confirmed();

    EXPECT_EQ(sql.number("SELECT count(*) FROM " + std::string{table}), 1);
    frozen.signal(SIGKILL);
    successor.stop();
  }
}

class RowFilters : public SandboxTest {
 protected:
  RowFilters() : SandboxTest({}, "pgoutput") {}

  // Gives a share of the keys a publication and a slot, and makes that the sandbox's slot.
  void init_share(int share) {
    slot = name + "_" + std::to_string(share);
    sql("CREATE PUBLICATION " + slot + " FOR TABLE outbox WHERE ((hashtext(aggregate_id) & 1) = " +
        std::to_string(share) + ") WITH (publish = 'insert')");
    init({"--publication", slot});
  }
};

TEST_F(RowFilters, WithoutAnIdColumnTheRelayOfAnOlderSlotIsToldToPrefixItsIds) {
  sql("CREATE TABLE outbox (aggregate_id text, payload text)");
  init_share(0);
  sql("UPDATE outbox_relay.roster SET position_prefix = NULL");
  EXPECT_TRUE(exits(0, command({"init"}), {"another row filter", "--id-prefix"}));
  EXPECT_TRUE(exits(0, command({"check"}), {"another row filter", "--id-prefix"}));
  EXPECT_TRUE(exits_without(0, command({"check", "--id-prefix", "even:"}), {"--id-prefix"}));
}

TEST_F(RowFilters, TwoRelaysShareATableAndKeepEachKeyInOrder) {
  sql(read_file(OUTBOX_SOURCE_DIR "/schemas/outbox.sql"));
  init_share(0);
  const std::string first_slot = slot;
  Process& first = start();
  init_share(1);
  start();
  Checker checker(*this, {.order = Order::kWithinKey, .keys = 32});
  checker.wait_for_commits(100);

  EXPECT_TRUE(exits(0, first.stop()));
  checker.witness_fault("one relay is gone", [&] { return !first.running(); });
  const std::size_t before = depth();
  checker.wait_for_commits(100);
  checker.stop_writing();
  wait_until_confirmed();
  EXPECT_GT(depth(), before);
  EXPECT_LT(depth(), checker.committed());

  slot = first_slot;
  start();
  const Verdict verdict = checker.finish();
  EXPECT_EQ(verdict.failures(), "");
  EXPECT_EQ(verdict.duplicates, 0U);
}

}  // namespace
}  // namespace outbox::test
