// Seeing what the relay does, sending to one consumer, floods, and the commands that messages suggest.
#include <csignal>

#include "tests/support/fixture.h"
#include "tests/support/json_items.h"
#include "tests/support/parking.h"

namespace outbox::test {
namespace {

class Tail : public RelayTest {};
FOR_EACH_PLUGIN(Tail);

TEST_P(Tail, PrintsNewEventsBesideARelayWithoutABrokerAndMovesNothing) {
  init();
  insert();
  const std::uint64_t before = confirmed_lsn();
  const std::string real_broker = std::exchange(amqp_url, broker.url(name + "_absent"));
  Process& tail = spawn({"tail", "--match", "event_type=placed"});
  tail.wait_for_log("as they commit");
  insert(1, "paid");
  insert_event(*this, 0, kForbiddenHeader);
  insert();
  wait_until("it has printed", [&] { return tail.out().ends_with('\n'); });
  EXPECT_EQ(json_at(tail.out(), "/body"), "3");
  EXPECT_EQ(confirmed_lsn(), before);

  amqp_url = real_broker;
  start(kParkInvalid);
  insert();
  wait_until("it has printed again", [&] { return lines(tail.out()).size() == 2; });
  EXPECT_EQ(numbers(take(4)), range(1, 4));
  tail.signal(SIGINT);
  EXPECT_TRUE(exits(0, tail.wait(), {"it is invalid"}));
  sql.wait_until("(SELECT count(*) FROM pg_replication_slots WHERE database = current_database()) = 2");
}

class Steering : public SandboxTest {
 protected:
  void SetUp() override { init_for_placed_only(*this); }

  // Runs the last command in `text` that starts with `verb`, with nothing added but the servers' addresses.
  Outcome paste(const std::string& verb, const std::string& text, const std::string& operands = "") {
    const std::string rest = after_last("outbox-relay " + verb, text);
    const std::string own_slot = std::exchange(slot, "");
    Outcome outcome = command(suggested_words(verb + rest.substr(0, rest.find('`')) + operands));
    slot = own_slot;
    return outcome;
  }
};

TEST_F(Steering, ADryRunSaysWhatHasBecomeOfEachEvent) {
  insert();
  insert(1, "paid");
  insert_event(*this, 3, kRefusedByTheBroker);
  drain(kParkInvalid + Strings{"--on-unroutable", "defer"});
  insert_event(*this, 4);
  const Strings printed = lines(command({"replay", "--from-lsn", "earliest", "--dry-run"}).out);
  ASSERT_EQ(printed.size(), 4U);
  for (std::size_t line = 0; line < 4; ++line)
    EXPECT_EQ(json_at(printed[line], "/settled"), line < 3 ? "true" : "false");
  EXPECT_FALSE(mentions(printed[0], {"set_aside"}));
  EXPECT_EQ(json_at(printed[1], "/set_aside"), "deferred");
  EXPECT_EQ(json_at(printed[2], "/set_aside"), "parked");
}

TEST_F(Steering, StatusNamesTheHeldMessageForParkedAdd) {
  insert(1, "paid");
  start(kHold);
  wait_until("status has it", [&] { return status("held_message_id") == id_of(1); });
  EXPECT_TRUE(exits(0, paste("parked add", status("stall_cause"))));
  EXPECT_EQ(status("parked_messages"), "1");
  EXPECT_TRUE(exits(0, command({"check"}), {"1 events are parked"}));
}

TEST_F(Steering, ToQueueSendsEachQueueItsOwnAndChangesNothing) {
  for (const char* type : {"placed", "paid", "paid.late"}) insert(1, type);
  drain(kParkUnroutable);
  for (const char* queue : {"ship", "bill"}) declare_queue(queue, "nothing");
  const Strings queues =
      kMark + Strings{"--to-queue", "ship=order.*", "--to-queue", "bill=#.paid.#", "--to-queue", "bill=order.paid"};
  for (const Strings& verb :
       {Strings{"replay", "--from-lsn", "earliest"}, {"backfill", "--all"}, {"parked", "retry", "--all"}}) {
    EXPECT_EQ(deliver(verb + queues), Messages{});
    const Messages shipped = take_all("ship");
    EXPECT_EQ(numbers(shipped), verb[0] == "parked" ? Numbers{2} : range(1, 2)) << verb[0];
    EXPECT_EQ(shipped.back().headers.at("outbox_routing_key").text, "order.paid");
    EXPECT_EQ(numbers(take_all("bill")), range(2, 3)) << verb[0];
    const Strings lenient = {"--on-unroutable", "drop", "--allow-unroutable", "#"};
    EXPECT_TRUE(exits(2, command(verb + lenient + Strings{"--to-queue", "shpi=nothing"}), {"no queue", "shpi"}));
  }
  EXPECT_EQ(rows("dispatched_at IS NULL"), range(1, 3));
  EXPECT_EQ(parked(*this).size(), 2U);
  EXPECT_TRUE(exits(2, command(Strings{"backfill", "--all", "--take-over"} + queues), {"--to-queue"}));
}

TEST_F(Steering, ASuggestedCommandWorksWhenPasted) {
  sql("CREATE TABLE \"Other Box\" (id serial, cargo text, event_type text)");
  slot += "_b";
  const Strings flags = {"--table", R"("Other Box")", "--exchange", "e", "--column", "payload=cargo", "--history", "0"};
  ASSERT_TRUE(exits(0, command(Strings{"init"} + flags)));
  const Strings slots_before = slots();
  sql(R"(INSERT INTO "Other Box" VALUES (1, '1', 'it''s new'))");
  Process& relay = start(flags);
  relay.wait_for_log("deferred message");
  EXPECT_TRUE(mentions(relay.err(), {R"(--postgres "${same_postgres:?}" --amqp "${same_amqp:?}"`)"}));
  ASSERT_TRUE(exits(0, paste("init", relay.err())));
  EXPECT_EQ(numbers(take(1, "it's new")), Numbers{1});
  relay.stop();

  drop_slot(slot);
  const Outcome gap = command(Strings{"run"} + flags);
  ASSERT_TRUE(exits(0, paste("init", gap.err)));
  ASSERT_TRUE(exits(0, paste("backfill", command(Strings{"replay", "--from-lsn", "0/1"} + flags).err)));
  EXPECT_EQ(numbers(take(1, "it's new")), Numbers{1});
  EXPECT_EQ(slots(), slots_before);
}

TEST_F(Steering, ASuggestedCommandKeepsEveryFlagThatNarrowsIt) {
  declare_queue("ship", "nothing");
  insert_for(*this, 42, 1, "placed", {{"created_at", "now() - interval '3 days'"}});
  insert_for(*this, 42, 2);
  insert_for(*this, 7, 3);
  const Strings replay = shell_words("replay --since 1d --to-queue ship=order.* --match aggregate_id=42 --rate 100");
  const Outcome refusal = command(replay);
  ASSERT_TRUE(exits(3, refusal, {"--rate 100"}));
  ASSERT_TRUE(exits(0, paste("backfill", refusal.err)));
  EXPECT_EQ(numbers(take_all("ship")), Numbers{2});
  ASSERT_TRUE(exits(0, paste("backfill", command(replay + Strings{"--dry-run"}).err), {"1 printed"}));
  EXPECT_EQ(depth("ship") + depth(), 0);
}

TEST_F(Steering, AVerbWithoutADryRunRefusesTheVariableAndWarnsOfTheKey) {
  insert();
  const Strings variable = {"OUTBOX_RELAY_DRY_RUN=true"};
  for (const char* verb : {"run --drain", "teardown --yes", "parked discard --all", "parked retry --all",
                           "parked add x", "prepare-upgrade"})
    EXPECT_TRUE(exits(2, command(shell_words(verb), variable), {"OUTBOX_RELAY_DRY_RUN", "dry run"})) << verb;
  for (const char* verb : {"check", "status", "parked list", "teardown", "init", "init --print-sql", "backfill --all"})
    EXPECT_TRUE(exits(0, command(shell_words(verb), variable))) << verb;
  EXPECT_EQ(depth(), 0U);
  const TempDir dir;
  EXPECT_TRUE(exits(0, command({"run", "--drain", "--config", dir.write("relay.toml", "dry_run = true\n")}),
                    {"going on for real"}));
  EXPECT_TRUE(exits(0, command({"run", "--drain"}, {"OUTBOX_RELAY_DRY_RUN=false"})));
  EXPECT_EQ(depth(), 1U);
}

TEST_F(Steering, AFloodIsLoggedAsASummaryAndListedInLittleMemory) {
  insert(30'000, "paid");
  const Outcome dropping = command({"replay", "--from-lsn", "earliest", "--on-unroutable", "drop"});
  EXPECT_TRUE(exits(0, dropping, {"more messages", "30000 dropped"}));
  const Outcome parking = command(Strings{"run", "--drain"} + kParkUnroutable);
  EXPECT_TRUE(exits(0, parking, {"more messages"}));
  EXPECT_LT(lines(dropping.err + parking.err).size(), 100U);

  Process listing(Strings{"/usr/bin/time", "-f", "%M"} + command_line({"parked", "list", "--json"}));
  const Outcome listed = listing.wait();
  EXPECT_EQ(json_at(listed.out, "/29999/message_id"), id_of(30'000));
  EXPECT_LT(std::stoi(listed.err), 30'000) << "kB";
}

class HugeRow : public RelayTest {};
FOR_EACH_PLUGIN(HugeRow);

TEST_P(HugeRow, IsParkedAsAReferenceAndRetriedFromItsRow) {
  init();
  sql("ALTER TABLE outbox ALTER payload TYPE bytea USING NULL");
  const std::string huge =
      insert_event(*this, 0, {{"payload", "convert_to(repeat('7', 129 << 20), 'UTF8')"}, kOwnAggregate});
  const std::string large =
      insert_event(*this, 0, {{"payload", "convert_to(repeat('8', 33 << 20), 'UTF8')"}, kOwnAggregate});
  insert_event(*this, 1);
  const Strings deleting = {"--after-confirm", "delete"};
  EXPECT_EQ(numbers(drain(kParkInvalid + deleting)), Numbers{1});
  EXPECT_EQ(parked(*this, "kinds ->> 'payload'"), (Strings{"bytes+reference", "bytes+reference"}));

  sql("DELETE FROM outbox WHERE id = '" + huge + "'");
  EXPECT_TRUE(exits(1, command({"parked", "retry", huge}), {"too large to copy", "outbox-relay replay --from-lsn"}));
  const Outcome retry = command(Strings{"parked", "retry", large, "--max-message-size", "40MiB"} + deleting);
  if (json_at(broker.api("GET", "overview"), "/rabbitmq_version").starts_with('3')) {
    EXPECT_TRUE(take(1).at(0).body == std::string(33U << 20U, '8'));
    EXPECT_EQ(parked(*this), Strings{huge});
  } else {
    EXPECT_TRUE(exits(1, retry, {std::to_string(33U << 20U)}));  // the broker's own limit is 16 MiB
  }
}

}  // namespace
}  // namespace outbox::test
