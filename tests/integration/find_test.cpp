// `find`, and the record of what was discarded or dropped.
#include "tests/support/fixture.h"
#include "tests/support/json_items.h"
#include "tests/support/parking.h"
#include "tests/support/tenants.h"

namespace outbox::test {
namespace {

class Find : public RelayTest {
 protected:
  Strings stories(const Strings& arguments) {
    const std::string real_broker = std::exchange(amqp_url, broker.url(name + "_absent"));
    const Outcome outcome = command(Strings{"find", "--json"} + arguments);
    amqp_url = real_broker;
    EXPECT_TRUE(exits(0, outcome));
    unsearched = json_items(outcome.out, "/unsearched");
    return json_items(outcome.out, "/events");
  }
  std::string story(const std::string& id, const Strings& flags = {}) {
    const Strings all = stories(Strings{id} + flags);
    EXPECT_EQ(all.size(), 1) << id;
    return all.at(0);
  }
  Strings each(const std::string& member, const Strings& arguments) {
    Strings values;
    for (const std::string& one : stories(arguments)) values.push_back(json_at(one, "/" + member));
    return values;
  }
  void expect_story(const std::string& id, const std::string& state, const std::string& reason,
                    const Strings& flags = {}) {
    const std::string found = story(id, flags);
    EXPECT_EQ(json_at(found, "/state"), state) << found;
    EXPECT_TRUE(mentions(json_at(found, "/reason"), {reason}));
  }

  Strings unsearched;
};
FOR_EACH_PLUGIN(Find);

TEST_P(Find, TellsEachStateAndChangesNothing) {
  init_for_placed_only(*this);
  sql("ALTER TABLE outbox ADD available_at timestamptz");
  const std::string delivered = insert_for(*this, 42, 1);
  insert_for(*this, 7, 2);
  const std::string unwanted = insert_for(*this, 42, 3, "paid");
  const std::string later = insert_for(*this, 42, 4, "placed", {{"available_at", "'2999-01-01Z'"}});
  const std::string invalid = insert_for(*this, 42, 5, "placed", {{"headers", kForbiddenHeader.at("headers")}});
  insert_for(*this, 42, 6);
  const Messages sent = drain({"--after-confirm", "delete"});
  const std::string waiting = insert_for(*this, 42, 7);
  const std::string everything =
      "SELECT concat((SELECT array_agg(s) FROM outbox_relay.slots s), (SELECT array_agg(p) FROM "
      "outbox_relay.positions p), (SELECT count(*) FROM outbox_relay.time_marks), (" +
      slot_query("confirmed_flush_lsn") + "))";
  const std::string before = sql.value(everything);

  EXPECT_EQ(each("state", {"--match", "aggregate_id=42"}),
            (Strings{"delivered", "deferred", "not_yet_due", "parked", "deferred", "waiting"}));
  EXPECT_EQ(unsearched, Strings{});
  const std::string first = story(delivered);
  EXPECT_EQ(json_at(first, "/commit_lsn"), sent.at(0).lsn());
  EXPECT_EQ(json_at(first, "/routing_key"), "order.placed");
  EXPECT_TRUE(sql.holds("'" + json_at(first, "/commit_time") + "' BETWEEN now() - interval '1 hour' AND now()"));
  expect_story(unwanted, "deferred", "order.paid");
  expect_story(invalid, "parked", "CC");
  expect_story(waiting, "waiting", "no relay reads");
  expect_story("no-such-id", "unknown", "no such event");
  EXPECT_EQ(json_at(story(later), "/due_at"), "2999-01-01T00:00:00.000000Z");
  EXPECT_TRUE(
      exits(0, command({"find", invalid, later}), {"parked since 20", "not yet due", "order.placed", "at LSN"}));
  EXPECT_TRUE(exits(0, command({"find", "--match", "aggregate_id=' OR true"}), {"no such event"}));
  EXPECT_EQ(sql.value(everything), before);
}

TEST_P(Find, AnEventThatWasGivenUpNeverLooksDelivered) {
  init_for_placed_only(*this);
  sql("ALTER TABLE outbox ADD available_at timestamptz");
  const std::string invalid = insert_event(*this, 1, kForbiddenHeader);
  const std::string later = insert_for(*this, 2, 2, "placed", {{"available_at", "'2999-01-01Z'"}});
  Strings unwanted;
  for (const char* type : {"discarded", "allowed", "retried", "dropped"})
    unwanted.push_back(insert_event(*this, 3, {kOwnAggregate, {"event_type", "'" + std::string{type} + "'"}}));
  const std::string mended = insert_event(*this, 4, kForbiddenHeader);
  drain();
  ASSERT_TRUE(exits(0, command({"parked", "discard", invalid})));
  ASSERT_TRUE(exits(0, command({"parked", "discard", "--deferred", unwanted[0]})));
  ASSERT_TRUE(exits(0, command({"parked", "retry", "--deferred", unwanted[2], "--allow-unroutable", "#"})));
  sql("DELETE FROM outbox_relay.scheduled; UPDATE outbox_relay.parked SET fields = fields || '{\"headers\": null}'");
  ASSERT_TRUE(exits(0, command({"parked", "retry", mended})));
  for (const char* type : {"allowed", "dropped"}) unwanted.push_back(insert_for(*this, 9, 5, type));
  const Strings lenient = {"--allow-unroutable", "*.allowed", "--on-unroutable", "drop"};
  drain(lenient + kMark);

  expect_story(invalid, "discarded", "while it was parked: ");
  expect_story(later, "discarded", "while it was scheduled");
  expect_story(unwanted[0], "discarded", "role admin discarded it while it was deferred");
  for (const std::size_t index : {1U, 2U, 4U}) expect_story(unwanted[index], "discarded", "--allow-unroutable");
  for (const std::size_t index : {3U, 5U}) expect_story(unwanted[index], "discarded", "--on-unroutable drop");
  expect_story(mended, "delivered", "confirmed");
  EXPECT_NE(json_at(story(invalid), "/since"), "null");

  // What a replay lets go is a copy, and the record outlasts the row and the history.
  ASSERT_TRUE(exits(0, command(Strings{"replay", "--from-lsn", "earliest", "--exchange", "amq.direct", "--match",
                                       "id=" + unwanted[0]} +
                               lenient)));
  EXPECT_EQ(sql.number("SELECT count(*) FROM outbox_relay.discarded"), 8);
  drop_slot(history_slot());
  expect_story(mended, "unknown", "its row is in the table");
  EXPECT_EQ(each("state", {"--match", "aggregate_id=9"}), Strings(2, "discarded"));
  sql("TRUNCATE outbox");
  expect_story(invalid, "discarded", "CC");
  EXPECT_NE(json_at(story(invalid), "/commit_lsn"), "null");
}

TEST_P(Find, AnEntryIsKnownByItsCommitWhateverItsIdAndFieldsAreNow) {
  init();
  const std::string parked = insert_for(*this, 44, 1, "placed", {{"headers", kForbiddenHeader.at("headers")}});
  drain();
  sql(R"(UPDATE outbox_relay.parked SET fields = fields || '{"aggregate_id": "45"}')");
  for (const char* match : {"aggregate_id=44", "aggregate_id=45"})
    EXPECT_EQ(each("state", {"--match", match}), Strings{"parked"});
  expect_story("shop:" + parked, "parked", "CC", {"--id-prefix", "shop:"});
  expect_story(sql.value("SELECT upper(id::text) FROM outbox"), "parked", "CC");
  EXPECT_EQ(each("state", {parked, parked.substr(32)}), (Strings{"parked", "unknown"}));
}

TEST_P(Find, WhatTheRecordDoesNotCoverIsUnknown) {
  init();
  const std::string skipped = insert_for(*this, 1, 1);
  sql(slot_query("pg_replication_slot_advance(slot_name, pg_current_wal_lsn())"));
  expect_story(skipped, "unknown", "was moved");
  init({"--accept-gap"});
  expect_story(skipped, "unknown", "the slot has passed it");

  const std::string taken_over = insert_for(*this, 1, 2);
  ASSERT_TRUE(exits(0, command({"backfill", "--where", "false", "--take-over"})));
  expect_story(taken_over, "unknown", "the slot has passed it");

  const std::string marked = insert_for(*this, 1, 3, "placed", {{"dispatched_at", "now()"}});
  const std::string discarded = insert_event(*this, 4, kForbiddenHeader);
  const std::string dropped = insert_for(*this, 1, 5);
  drain({"--exchange", "amq.direct", "--on-unroutable", "drop", "--skip-dispatched"});
  expect_story(marked, "unknown", "--skip-dispatched");
  ASSERT_TRUE(exits(0, command({"parked", "discard", discarded})));
  sql("SELECT outbox_relay.note_discards('" + slot +
      R"(', true, jsonb_agg('{"message_id": "x", "reason": "", "ordinal": 0}'::jsonb))
       FROM generate_series(1, 100000))");
  EXPECT_EQ(sql.number("SELECT count(*) FROM outbox_relay.discarded"), 100'001);
  expect_story(dropped, "unknown", "the slot has passed it");
  expect_story(discarded, "discarded", "parked");
}

TEST_P(Find, KnowsTheSlotsTablesAndMessagesAndNeedsOnlyTheRelaysRole) {
  for (const char* tenant : {"a", "b"}) create_tenant(*this, tenant);
  sql(into_tenant("a", 0));
  const Strings settings = kTenants + Strings{"--message-prefix", "shop", "--id-prefix", "eu:"};
  init(settings);
  sql(into_tenant("a", 1) + into_tenant("b", 2) + into_tenant("b", 3) +
      R"(SELECT pg_logical_emit_message(true, 'shop', '{"id": "m", "aggregate_id": "1", "event_type": "x", "payload": 4}'))");
  const Strings sent = ids(drain(settings));
  const Strings prefix = {"--id-prefix", "eu:"};
  for (const std::string& id : sent) expect_story(id, "delivered", "confirmed", prefix);
  expect_story("eu:tenant_a.outbox:1", "unknown", "its row is in the table", prefix);
  EXPECT_EQ(each("table", {"2"}), (Strings{"tenant_a.outbox", "tenant_b.outbox"}));
  EXPECT_EQ(each("id", {"--match", "aggregate_id=1", "--match", "schema=tenant_b"}),
            (Strings{"tenant_b.outbox:1", "tenant_b.outbox:2"}));

  postgres_url = postgres.url(name, {.login = create_role("LOGIN REPLICATION")});
  expect_story(sent.at(0), "delivered", "confirmed", prefix);
  EXPECT_TRUE(mentions(unsearched.at(0), {"tenant_a.outbox", "permission denied"}));
  sql("ALTER ROLE " + name + " NOREPLICATION");
  EXPECT_TRUE(exits(2, command({"find", "1"}), {"may not"}));
  for (const std::string relation : {"discarded", "discarded_events"})
    EXPECT_TRUE(exits(3, psql("TABLE outbox_relay." + relation, postgres_url), {"permission denied"}));
}

TEST_P(Find, NamesWhatHoldsAnEventUp) {
  init_for_placed_only(*this);
  const std::string held = insert_for(*this, 1, 1, "paid");
  const std::string behind = insert_for(*this, 2, 2);
  start(kHold);
  wait_until("status has it", [&] { return status("held_message_id") == held; });
  expect_story(behind, "waiting", held);
  EXPECT_TRUE(exits(2, command({"find"}, {"OUTBOX_RELAY_MATCH=aggregate_id=1"}), {"needs an event's id"}));
  EXPECT_TRUE(exits(2, command({"find", "--match", "agregate_id=1"}), {"agregate_id"}));
}

}  // namespace
}  // namespace outbox::test
