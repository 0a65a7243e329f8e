// One file describes the whole set-up: `init`, its dry run and `check` all go by that.
#include "tests/support/fixture.h"
#include "tests/support/parking.h"
#include "tests/support/tenants.h"

namespace outbox::test {
namespace {

class OneFile : public RelayTest {
 protected:
  Strings file(const std::string& more = "") const {
    return {"--config", dir_.write("relay.toml", more + "\nplugin = '" + plugin +
                                                     "'\npartitioned_queue.billing = '#'\n"
                                                     "partitions.billing = 2\nqueue.orders = ['order.#']\n")};
  }
  std::string state_of_both_servers() {
    Process dump({Postgres::program("pg_dump"), postgres.url(name)});
    std::string state;
    for (const std::string& line : lines(dump.wait().out)) state += line.starts_with('\\') ? "" : line + "\n";
    for (const std::string& each : slots()) state += each;
    for (const char* kind : {"exchanges", "queues", "bindings"})
      state += broker.api("GET", kind + ("/" + name) + "?columns=name,source,routing_key");
    return state;
  }
  // Gives what it says.
  std::string dry_run(const Strings& flags, int status = 0) {
    const std::string before = state_of_both_servers();
    const Outcome outcome = command(Strings{"init", "--dry-run"} + flags);
    EXPECT_TRUE(exits_without(status, outcome, {"created ", "installed "}));
    EXPECT_EQ(state_of_both_servers(), before);
    return outcome.out + outcome.err;
  }
  void apply_and_find_nothing_left(const Strings& flags) {
    ASSERT_TRUE(exits(0, command(Strings{"init"} + flags)));
    EXPECT_TRUE(mentions(dry_run(flags), {"nothing would change"}));
  }

 private:
  TempDir dir_;
};
FOR_EACH_PLUGIN(OneFile);

TEST_P(OneFile, ADryRunShowsWhatInitThenDoes) {
  EXPECT_TRUE(mentions(
      dry_run(file()),
      {"would install version", "would create table public.outbox", "would create slot " + slot + " with " + plugin,
       "would make the record", "would create slot " + history_slot(), R"(would create exchange "outbox")",
       R"(would create queue "billing.1")", R"(would bind queue "orders")", "nothing has changed"}));
  apply_and_find_nothing_left(file());

  create_tenant(*this, "a");
  const Strings more = file("table = ['outbox', 'tenant_*.outbox']\nqueue.audit = '#'");
  const std::string plan = dry_run(more);
  EXPECT_TRUE(mentions(plan, {"would add table tenant_a.outbox", R"(would create queue "audit")"}));
  EXPECT_FALSE(mentions(plan, {R"(would bind queue "orders")"}));
  apply_and_find_nothing_left(more);

  sql("DROP SCHEMA tenant_a CASCADE");
  broker.api("DELETE", "queues/" + name + "/orders");
  EXPECT_TRUE(mentions(dry_run(more), {"would take table tenant_a.outbox out", R"(would bind queue "orders")"}));
  apply_and_find_nothing_left(more);
}

TEST_P(OneFile, ADryRunNeitherNotesNorAcceptsAGap) {
  apply_and_find_nothing_left(file());
  sql("CREATE TABLE heir () INHERITS (outbox)");
  EXPECT_TRUE(mentions(dry_run(file(), 3), {"inherited by", "--accept-gap", "--dry-run"}));
  sql("DROP TABLE heir");
  drop_slot(slot);
  EXPECT_TRUE(
      mentions(dry_run(file() + Strings{"--accept-gap"}), {"would accept a gap", "would create slot", "would renew"}));
  sql("DROP VIEW outbox_relay.parked");
  EXPECT_TRUE(mentions(dry_run(file()), {"would install", "only after that"}));
  EXPECT_TRUE(exits(0, command(Strings{"init", "--accept-gap"} + file("dry_run = true")),
                    {"going on for real", "created slot"}));
}

TEST_P(OneFile, ADryRunMakesNoStream) {
  destination = {"--stream-url", broker.stream_url(name)};
  EXPECT_TRUE(mentions(dry_run({"--partitions", "3"}), {"would create 3 of the 3 partitions"}));
  EXPECT_TRUE(mentions(dry_run({}), {"would create stream"}));
  apply_and_find_nothing_left({});
}

TEST_P(OneFile, TheRelaysOwnLoginsMayRepeatInitButNotChangeAnything) {
  apply_and_find_nothing_left(file());
  postgres_url = postgres.url(name, {.login = create_role("LOGIN REPLICATION")});
  amqp_url = broker.url(name, {.login = create_write_only_user()});
  Process& relay = start(file());
  EXPECT_TRUE(exits(0, command(Strings{"init"} + file())));
  ASSERT_TRUE(exits(0, relay.stop()));  // or it would change its record meanwhile
  EXPECT_TRUE(mentions(dry_run(file()), {"nothing would change"}));

  for (const char* change :
       {"--queue orders=refund.#", "--queue new=#", "--partitioned-queue billing=new", "--exchange new"})
    EXPECT_TRUE(exits(2, command(Strings{"init"} + file() + shell_words(change)), {"RabbitMQ refused"})) << change;
  broker.api("DELETE", "queues/" + name + "/billing.1");
  EXPECT_TRUE(exits(2, command(Strings{"init"} + file()), {"billing.1"}));
}

TEST_P(OneFile, CheckFindsAQueueThatIsGone) {
  apply_and_find_nothing_left(file());
  broker.api("DELETE", "queues/" + name + "/orders.dead");
  EXPECT_TRUE(mentions(command(Strings{"check"} + file()).out, {"FAILED   queue", "dead-letter queue of"}));
  EXPECT_TRUE(exits(0, command(Strings{"init"} + file()), {R"(created queue "orders.dead")"}));
  amqp_url = broker.url(name, {.login = create_write_only_user()});
  EXPECT_TRUE(exits(0, command(Strings{"check"} + file()), {R"("orders" exists)"}));
  broker.api("DELETE", "queues/" + name + "/orders");
  const Outcome check = command(Strings{"check"} + file("bind.theirs = '#'"));
  EXPECT_EQ(check.status, 2);
  EXPECT_TRUE(mentions(
      check.out, {R"(queue "orders" does not exist)", "init --only amqp --config", R"(queue "theirs" does not)"}));
}

}  // namespace
}  // namespace outbox::test
