// The `parked` verbs, and the runbook in docs/parking.md.
#include "tests/support/fixture.h"
#include "tests/support/json.h"
#include "tests/support/manual.h"
#include "tests/support/parking.h"
#include "tests/support/proxy.h"

namespace outbox::test {
namespace {

class Parked : public SandboxTest {
 protected:
  void SetUp() override { init_for_placed_only(*this); }

  // Parks unroutable events 1 to 3, and returns their ids.
  Strings park_three() {
    insert(3, "paid");
    drain(kParkUnroutable);
    return {id_of(1), id_of(2), id_of(3)};
  }

  // Waits for a hold line, and runs the command that it gives, adding only the servers' addresses.
  Outcome follow_the_hold_line(Process& relay, std::size_t hold = 1) {
    relay.wait_for_log("to set it aside, run: ", hold);
    Strings words = suggested_words(after_last("to set it aside, run: ", relay.err()));
    EXPECT_EQ(words.at(0), "outbox-relay");
    words[0] = relay_binary();
    const Strings servers = {"--postgres", postgres_url, "--amqp", amqp_url};
    words.insert(words.begin() + 3, servers.begin(), servers.end());
    return Process(words).wait();
  }
};

TEST_F(Parked, ListShowsEachEntryOldestFirst) {
  EXPECT_EQ(json_at(command({"parked", "list", "--json"}).out, ""), "[]");
  const Strings ids = park_three();
  EXPECT_TRUE(mentions(command({"parked", "list"}).out, ids + Strings{"order.paid"}));
  const std::string json = command({"parked", "list", "--json"}).out;
  for (const std::string member : {"entry", "message_id", "reason", "commit_lsn"}) {
    EXPECT_EQ(json_at(json, "/2/" + member), parked(*this, member).at(2));
  }
  EXPECT_TRUE(sql.holds("'" + json_at(json, "/0/parked_at") + "' BETWEEN now() - interval '5 min' AND now()"));
}

TEST_F(Parked, RetrySendsTheNamedEntriesOrAll) {
  const Strings ids = park_three();
  declare_queue(kQueue, "#");
  EXPECT_EQ(numbers(deliver({"parked", "retry", ids[1]})), Numbers{2});
  EXPECT_EQ(parked(*this), (Strings{ids[0], ids[2]}));
  EXPECT_EQ(numbers(deliver({"parked", "retry", "--all"})), (Numbers{1, 3}));
  EXPECT_EQ(parked(*this), Strings{});
}

TEST_F(Parked, RetryUsesTheCurrentSettings) {
  park_three();
  EXPECT_EQ(numbers(deliver({"parked", "retry", "--all", "--routing-key", "order.placed"})), range(1, 3));
}

TEST_F(Parked, AFailedRetryKeepsTheEntryWhateverThePolicy) {
  const Strings ids = park_three();
  for (const std::string policy : {"hold", "park", "drop"}) {
    EXPECT_TRUE(exits(1, command({"parked", "retry", ids[0], "--on-unroutable", policy, "--timeout", "1s"}))) << policy;
    EXPECT_EQ(parked(*this), ids) << policy;
  }
}

TEST_F(Parked, RetryRemovesAnEntryOnlyAfterItsConfirm) {
  sql("ALTER TABLE outbox ALTER payload TYPE text");
  const std::string id = insert_event(*this, 1, {{"payload", "rpad('1', 200000)"}});
  drain(kParkInvalid + Strings{"--max-message-size", "1kB"});
  Proxy proxy(broker.port());
  proxy.limit_bandwidth(20'000);
  amqp_url = broker.url(name, {.port = proxy.port()});
  Process& retry = spawn({"parked", "retry", id, "--timeout", "2s"});
  wait_until("the message is on its way", [&] { return proxy.bytes_from_clients() > 5000; });
  proxy.freeze();
  EXPECT_TRUE(exits(1, retry.wait()));
  EXPECT_EQ(parked(*this), Strings{id});
}

TEST_F(Parked, DiscardRemovesTheNamedEntriesOrAll) {
  const Strings ids = park_three();
  declare_queue(kQueue, "#");
  EXPECT_EQ(deliver({"parked", "discard", ids[0], ids[2]}), Messages{});
  EXPECT_EQ(parked(*this), Strings{ids[1]});
  EXPECT_EQ(deliver({"parked", "discard", "--all"}), Messages{});
  EXPECT_EQ(parked(*this), Strings{});
}

TEST_F(Parked, AnUnknownOrMissingIdChangesNothing) {
  const Strings ids = park_three();
  declare_queue(kQueue, "#");
  for (const std::string verb : {"retry", "discard"}) {
    EXPECT_TRUE(exits(2, command({"parked", verb, ids[0], "mistyped"}), {"mistyped"})) << verb;
    EXPECT_TRUE(exits(2, command({"parked", verb}), {"--all"})) << verb;
  }
  EXPECT_EQ(parked(*this), ids);
}

TEST_F(Parked, EntriesOfAnotherSlotAreLeftAlone) {
  const Strings ids = park_three();
  sql("UPDATE outbox_relay.parked SET slot = 'another' WHERE message_id = '" + ids[0] + "'");
  const Outcome listed = command({"parked", "list"});
  EXPECT_TRUE(exits_without(0, listed, {ids[0]}));
  EXPECT_TRUE(mentions(listed.out, {ids[1], ids[2]}));
  EXPECT_TRUE(exits(0, command({"parked", "discard", "--all"})));
  EXPECT_EQ(parked(*this), Strings{ids[0]});
}

TEST_F(Parked, TheHoldLinesCommandParksAMessageHeldForAnyCause) {
  declare_queue("full", "order.refunded", R"({"x-max-length": 0, "x-overflow": "reject-publish"})");
  Process& relay = start(kFrequentChecks + kHold);
  Strings ids;
  for (const Columns& cause : {kForbiddenHeader, kRefusedByTheBroker, Columns{{"event_type", "'paid'"}, kOwnAggregate},
                               Columns{{"event_type", "'refunded'"}, kOwnAggregate}}) {
    ids.push_back(insert_event(*this, 0, cause));
    insert();
    ASSERT_TRUE(exits(0, follow_the_hold_line(relay, ids.size())));
    EXPECT_EQ(parked(*this), ids);
    wait_until_confirmed();
  }
  EXPECT_EQ(first_deliveries(take_all()), range(1, 4));
  EXPECT_EQ(relay.count_logged("streaming from slot"), 1U);
}

TEST_F(Parked, TheHoldLinesCommandQuotesAnAwkwardId) {
  sql("ALTER TABLE outbox ALTER id TYPE text");
  const std::string id = insert_event(*this, 0, {{"id", "'-it''s $HOME'"}, {"event_type", "'paid'"}});
  ASSERT_TRUE(exits(0, follow_the_hold_line(start(kFrequentChecks + kHold))));
  EXPECT_EQ(parked(*this), Strings{id});
}

TEST_F(Parked, RetryGoesOnPastAnEntryThatStillFails) {
  const std::string hopeless = insert_event(*this, 0, kForbiddenHeader);
  insert(1, "paid");
  drain(kParkInvalid + kParkUnroutable);
  EXPECT_TRUE(exits(1, command({"parked", "retry", "--all", "--routing-key", "order.placed"}), {hopeless}));
  EXPECT_EQ(numbers(take_all()), range(1, 1));
  EXPECT_EQ(parked(*this), Strings{hopeless});
}

TEST_F(Parked, NothingOfItsKeyPassesAMessageWhoseParkingFails) {
  sql("ALTER TABLE outbox_relay.set_aside_events ADD CONSTRAINT out_of_order CHECK (false)");
  const std::string held = insert_for(*this, 1, 1, "refunded");
  insert_for(*this, 1, 2);
  insert_for(*this, 2, 3);
  declare_queue("full", "order.refunded", R"({"x-max-length": 0, "x-overflow": "reject-publish"})");
  Process& relay = start(kHold);
  relay.wait_for_log("holding message");
  Process& add = spawn({"parked", "add", held});
  relay.wait_for_log("out_of_order");
  EXPECT_EQ(numbers(take(1)), Numbers{3});
  sql("ALTER TABLE outbox_relay.set_aside_events DROP CONSTRAINT out_of_order");
  EXPECT_TRUE(exits(0, add.wait()));
  EXPECT_EQ(deferred(*this), Numbers{2});
}

TEST_F(Parked, AddDoesNotTakeAVanishedRequestForSuccess) {
  Process& add = spawn({"parked", "add", "nothing"});
  sql.wait_until("EXISTS (SELECT FROM outbox_relay.park_requests)");
  sql("DELETE FROM outbox_relay.park_requests");
  EXPECT_TRUE(exits(1, add.wait(), {"nothing"}));
}

TEST_F(Parked, AnAddThatTimedOutParksNothingLater) {
  insert(1, "paid");
  EXPECT_TRUE(exits(1, command({"parked", "add", id_of(1), "--timeout", "500ms"}), {id_of(1)}));
  start(kFrequentChecks + kHold).wait_for_log("holding message " + id_of(1));
  EXPECT_TRUE(exits(1, command({"parked", "add", "another-id", "--timeout", "1s"}), {"another-id"}));
  EXPECT_EQ(parked(*this), Strings{});
}

class ParkingRunbook : public Parked {
 protected:
  // Runs the page's next `sh` block.
  Outcome step(const std::string& id) {
    const std::string programs = R"(outbox-relay() { "$RELAY" "$@" --postgres "$DB" --amqp "$MQ" --slot "$SLOT"; }
                                    psql() { "$PSQL" -X -v ON_ERROR_STOP=1 "$@"; }; )";
    return Process({"bash", "-ec", programs + steps_.at(steps_run_++)},
                   {"RELAY=" + relay_binary(), "PSQL=" + Postgres::program("psql"), "DB=" + postgres_url,
                    "MQ=" + amqp_url, "SLOT=" + slot, "ID=" + id})
        .wait();
  }

  Strings steps_ = read_runbooks("parking.md").at("Runbook");
  std::size_t steps_run_ = 0;
};

TEST_F(ParkingRunbook, EveryCommandWorks) {
  Process& relay = start(kFrequentChecks + kHold);
  insert(1, "paid");
  relay.wait_for_log("holding message " + id_of(1));
  ASSERT_TRUE(exits(0, step(id_of(1)))) << "bind a queue";
  EXPECT_EQ(numbers(take(1, "billing")), Numbers{1});

  insert(1, "plaecd");
  insert();
  const std::string id = id_of(2);
  relay.wait_for_log("holding message " + id);
  ASSERT_TRUE(exits(0, step(id))) << "park it";
  EXPECT_EQ(numbers(take(1)), Numbers{3});
  EXPECT_TRUE(exits(0, step(id), {id, "order.plaecd", "\"event_type\": \"plaecd\""})) << "look at it";
  ASSERT_TRUE(exits(0, step(id))) << "correct it";
  ASSERT_TRUE(exits(0, step(id))) << "retry it";
  const Messages corrected = take_all();
  ASSERT_EQ(numbers(corrected), Numbers{2});
  EXPECT_EQ(corrected[0].id(), id);
  EXPECT_EQ(corrected[0].properties.at("type"), "placed");

  relay.stop();
  const std::string hopeless = insert_event(*this, 0, kForbiddenHeader);
  drain(kParkInvalid);
  ASSERT_EQ(parked(*this), Strings{hopeless});
  ASSERT_TRUE(exits(0, step(hopeless))) << "discard it";
  EXPECT_EQ(parked(*this), Strings{});

  insert(1, "refunded");
  insert(1, "viewed");
  drain({"--on-unroutable", "defer"});
  EXPECT_TRUE(exits(0, step(""), {"order.refunded", "order.viewed"})) << "list the deferred";
  ASSERT_TRUE(exits(0, step(""))) << "bind a queue";
  ASSERT_TRUE(exits(0, step(""))) << "retry some";
  EXPECT_EQ(depth("refunds"), 1U);
  ASSERT_TRUE(exits(0, step(""))) << "discard the others";
  EXPECT_EQ(status("deferred_messages"), "0");
  EXPECT_EQ(steps_run_, steps_.size()) << "some commands were not run";
}

}  // namespace
}  // namespace outbox::test
