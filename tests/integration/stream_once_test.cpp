// A stream has each event once, whatever the relay or the database has forgotten.
#include <csignal>

#include "tests/support/broker_control.h"
#include "tests/support/monitor.h"
#include "tests/support/parking.h"
#include "tests/support/proxy.h"
#include "tests/support/stream_fixture.h"
#include "tests/support/tenants.h"

namespace outbox::test {
namespace {

const std::string kRestored = "the database was restored";
const std::string kPartitioned = "partitioned";

// Runs the suite on a super stream too.
#define ALSO_PARTITIONED(prefix, suite) \
  INSTANTIATE_TEST_SUITE_P(prefix, suite, testing::Values(kPartitioned), [](const auto& test) { return test.param; })

class StoredOnce : public testing::WithParamInterface<std::string>, public StreamTest {
 protected:
  explicit StoredOnce(const SandboxOptions& options = {})
      : StreamTest(options, GetParam() == kPartitioned ? plugins().back() : GetParam()) {}
  void SetUp() override {
    if (GetParam() == kPartitioned) stream.partition(3);
    init();
  }

  // With more than a survey reads in its first stride.
  void bury_under_other_messages() {
    for (int other = 0; other < 80; ++other) stream.mark("another publisher's");
    ASSERT_EQ(stream.take_all().size(), 80);
  }
};
FOR_EACH_PLUGIN(StoredOnce);
ALSO_PARTITIONED(Super, StoredOnce);

TEST_P(StoredOnce, EventsThatComeAgainAreRecognisedAmongOtherMessagesAndCleanedUp) {
  save_slot();
  for (int round = 0; round < 4; ++round) {
    insert(100);
    insert_separately(3);
    ASSERT_EQ(stored_by(kDrain).size(), 103);
  }
  bury_under_other_messages();
  rewind_slot();
  insert(2);

  const Monitor monitor;
  Process& relay = start(monitor.flags() + kMark);
  wait_until_confirmed();

  EXPECT_EQ(numbers(stream.take_all()), range(413, 414));
  monitor.wait_for("already_stored_total", 412);
  EXPECT_EQ(monitor["restores_total"], 0);
  EXPECT_EQ(relay.count_logged("new publisher name"), 0);
  EXPECT_EQ(rows("dispatched_at IS NULL"), Numbers{});
}

TEST_P(StoredOnce, AZombiesMessagesAreDroppedWhenTheyArriveAfterItsSuccessors) {
  Proxy link{stream.port()};
  const Strings direct = std::exchange(destination, stream.flags(link.port()));
  Process& zombie = start();
  insert();
  stream.take(1);
  link.freeze();
  const std::size_t before = link.bytes_from_clients();
  sql("INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload) "
      "VALUES ('order', 1, 'placed', jsonb_build_array(repeat('x', 5000)))");
  wait_until("the message is in the link", [&] { return link.bytes_from_clients() > before + 5000; });
  zombie.signal(SIGSTOP);
  sql(slot_query("pg_terminate_backend(active_pid)"));
  destination = direct;
  ASSERT_EQ(stored_by(kDrain).size(), 1);

  link.thaw();
  zombie.signal(SIGCONT);
  insert();  // it follows the late message on the same connection

  EXPECT_EQ(stream.take(1).at(0).body, "2");
  wait_until_confirmed();
  EXPECT_EQ(stream.take_all(), Messages{});
}

TEST_P(StoredOnce, NothingPassesAnEventUntilItsParkingIsCommitted) {
  init(kParkInvalid);
  require_frequent_reports();
  start(kParkInvalid);
  insert_event(*this, 0);
  stream.take(1);
  Sql locker(postgres.url(name));
  locker("BEGIN; LOCK outbox_relay.parked");
  insert_event(*this, 1);
  const std::string invalid = insert_event(*this, 2, kForbiddenHeader);
  insert_event(*this, 3);
  wait_until_reported();

  EXPECT_EQ(numbers(stream.take(1)), Numbers{1});
  locker("COMMIT");
  EXPECT_EQ(numbers(stream.take(1)), Numbers{3});
  EXPECT_EQ(parked(*this), Strings{invalid});
}

TEST_P(StoredOnce, AnEventThatWasParkedAndIsNowValidIsNotTakenForARepeat) {
  save_slot();
  insert_event(*this, 1, {{"payload", "jsonb_build_array(1, repeat('x', 3000))"}});
  insert_event(*this, 2);
  ASSERT_EQ(numbers(stored_by(kDrain + kParkInvalid + stream.small_limit())), Numbers{2});
  rewind_slot();
  insert_event(*this, 3);

  const Messages messages = stored_by(kDrain);

  ASSERT_EQ(messages.size(), 2);
  EXPECT_TRUE(messages[0].body.starts_with("[1,"));
  EXPECT_EQ(messages[1].body, "3");
}

TEST_P(StoredOnce, ATableThatJoinsShiftsNothing) {
  create_tenant(*this, "a");
  const Strings tables = kTenants + Strings{"--table", "outbox"};
  init(tables);
  save_slot();
  sql(into_tenant("a", 1) + kInsertEvents + "VALUES ('order', 1, 'placed', '2')");
  create_tenant(*this, "b");
  sql(into_tenant("b", 0) + into_tenant("a", 3));
  ASSERT_EQ(numbers(stored_by(kDrain + tables)), range(1, 3));
  init(tables);
  sql(into_tenant("b", 4) + into_tenant("a", 5));
  rewind_slot();

  EXPECT_EQ(numbers(stored_by(kDrain + tables)), range(4, 5));
}

TEST_P(StoredOnce, TwoSlotsShareAStreamWithoutTakingEachOthersEventsForTheirOwn) {
  const std::string first = std::exchange(slot, slot + "_2");
  init();
  insert(2);
  EXPECT_EQ(numbers(stored_by(kDrain)), range(1, 2));
  slot = first;
  EXPECT_EQ(numbers(stored_by(kDrain)), range(1, 2));
}

TEST_P(StoredOnce, TheVerbsThatSendAgainSaySoAndDoNotDisturbRun) {
  insert_separately(3);
  EXPECT_TRUE(exits(0, command({"backfill", "--all"}), {"at least once"}));
  ASSERT_EQ(numbers(stream.take_all()), range(1, 3));
  save_slot();
  EXPECT_EQ(numbers(stored_by(kDrain)), range(1, 3));
  EXPECT_TRUE(exits(0, command({"replay", "--from-lsn", "earliest", "--match", "aggregate_id=1"}), {"at least once"}));
  ASSERT_EQ(numbers(stream.take_all()), Numbers{1});
  rewind_slot();
  EXPECT_EQ(stored_by(kDrain), Messages{});
}

class RestoredUnderAStream : public StoredOnce {
 protected:
  RestoredUnderAStream() : StoredOnce({.postgres = Tenancy::kPrivate}) {}

  void while_stopped(const Strings& program) {
    postgres.stop();
    ASSERT_TRUE(exits(0, Process(program + Strings{postgres.dir()}).wait()));
    postgres.start();
    sql = Sql(postgres.url(name));
  }
  void take_snapshot(const std::string& copy = "snapshot") {
    while_stopped({"/bin/sh", "-c", R"(cp -a "$0/data" "$0"/)" + copy});
  }
  void restore(const std::string& copy = "snapshot") {
    while_stopped({"/bin/sh", "-c", R"(rm -r "$0/data" && cp -a "$0"/)" + copy + R"( "$0/data")"});
  }
};
FOR_ONE_PLUGIN(RestoredUnderAStream);
ALSO_PARTITIONED(Slow, RestoredUnderAStream);

TEST_P(RestoredUnderAStream, ItIsSaidAndNoNewEventIsDroppedNorAnOldOneRepeated) {
  insert_separately(2);
  take_snapshot();
  const Monitor monitor;
  Process& relay = start(monitor.flags());
  insert_separately(20);
  ASSERT_EQ(numbers(stream.take(22)), range(1, 22));

  restore();  // the new events have the LSNs of those that are lost
  insert_separately(3);
  EXPECT_EQ(numbers(stream.take(3)), range(23, 25));
  monitor.wait_for("restores_total", GetParam() == kPartitioned ? 3 : 1);
  ASSERT_TRUE(exits(0, relay.stop(), {kRestored}));

  restore();  // and now they lie beyond them
  write_wal(1);
  insert();
  EXPECT_TRUE(exits(0, command(kDrain), {kRestored}));
  EXPECT_EQ(numbers(stream.take_all()), Numbers{26});
  insert();
  EXPECT_TRUE(exits_without(0, command(kDrain), {kRestored}));
  EXPECT_EQ(numbers(stream.take_all()), Numbers{27});
}

TEST_P(RestoredUnderAStream, ItIsSaidAlthoughOthersHaveWrittenToTheStreamSince) {
  take_snapshot();
  insert_separately(3);
  ASSERT_EQ(numbers(stored_by(kDrain)), range(1, 3));
  bury_under_other_messages();
  restore();
  write_wal(1);  // so that the new event's id is above the broker's sequence
  insert();

  EXPECT_TRUE(exits(0, command(kDrain), {kRestored}));
  EXPECT_EQ(numbers(stream.take_all()), Numbers{4});
}

TEST_P(RestoredUnderAStream, EventsAreRecognisedBehindThoseOfAWrongRestore) {
  take_snapshot("early");
  write_wal(1);
  insert_separately(3);
  take_snapshot("late");
  ASSERT_EQ(numbers(stored_by(kDrain)), range(1, 3));
  bury_under_other_messages();
  restore("early");
  insert_separately(2);
  ASSERT_EQ(numbers(stored_by(kDrain)), range(4, 5));

  restore("late");
  insert();

  EXPECT_EQ(numbers(stored_by(kDrain)), Numbers{6});
}

TEST_P(RestoredUnderAStream, ARecoveryIsSaidAlthoughTheNewSlotStartsBeyondWhatWasLost) {
  take_snapshot();
  insert_separately(3);
  ASSERT_EQ(numbers(stored_by(kDrain)), range(1, 3));
  while_stopped({"/bin/sh", "-c",
                 R"(cd "$0" && rm -r data snapshot/pg_replslot/* && mv snapshot data && touch data/standby.signal)"});
  sql("SELECT pg_promote()");
  write_wal(1);
  init({"--accept-gap"});
  bury_under_other_messages();  // as the runbook's backfill does

  insert();
  EXPECT_TRUE(exits(0, command(kDrain), {kRestored}));
  insert();
  EXPECT_TRUE(exits_without(0, command(kDrain), {kRestored}));
  EXPECT_EQ(numbers(stream.take_all()), range(4, 5));
}

TEST_P(RestoredUnderAStream, EventsFromBeforeAPromotionAreRecognisedOnTheNewTimeline) {
  insert_separately(3);
  while_stopped({"/bin/sh", "-c", R"(cp -a "$0/data/pg_replslot" "$0/slots")"});
  ASSERT_EQ(numbers(stored_by(kDrain)), range(1, 3));
  forget_position();
  while_stopped({"/bin/sh", "-c", R"(cp -a "$0/slots/." "$0/data/pg_replslot" && touch "$0/data/standby.signal")"});
  sql("SELECT pg_promote()");
  insert_separately(2);

  const Outcome outcome = command(kDrain);

  EXPECT_TRUE(exits(0, outcome, {"after 5 confirmed"}));
  EXPECT_FALSE(mentions(outcome.err, {kRestored}));
  EXPECT_EQ(numbers(stream.take_all()), range(4, 5));
}

// A second server is started from the files of the first, and both go on.
class CopyUnderAStream : public StoredOnce {
 protected:
  CopyUnderAStream() : StoredOnce({.postgres = Tenancy::kPrivate}) {}

  // Its WAL then lies beyond the original's.
  void start_copy(const std::string& then) {
    postgres.stop();
    copy_.stop();
    const std::string script =
        R"(cd "$1" && mv data/postgresql.conf . && rm -r data && cp -a "$0"/{data,password} . && mv postgresql.conf data)";
    ASSERT_TRUE(exits(0, Process({"/bin/bash", "-c", script + then, postgres.dir(), copy_.dir()}).wait()));
    postgres.start();
    copy_.start();
    on_copy("CREATE TABLE filler AS SELECT generate_series(1, 100000)");
  }
  void on_copy(const std::string& statement) const { Sql{copy_.url(name)}(statement); }
  void insert_on_copy(int body) const {
    on_copy(kInsertEvents + "VALUES ('order', 1, 'placed', '" + std::to_string(body) + "')");
  }
  Outcome command_on_copy(const Strings& arguments) {
    const std::string original = std::exchange(postgres_url, copy_.url(name));
    Outcome outcome = command(arguments);
    postgres_url = original;
    return outcome;
  }
  Process& start_original() {
    Process& relay = start();
    insert();
    EXPECT_EQ(numbers(stream.take(1)), Numbers{1});
    return relay;
  }
  void expect_the_original_is_heard() {
    EXPECT_EQ(numbers(stream.take(1)), Numbers{100});
    insert_separately(10);
    EXPECT_EQ(numbers(stream.take(10)), range(2, 11));
  }

  Postgres copy_{Tenancy::kPrivate};
};
FOR_ONE_PLUGIN(CopyUnderAStream);
ALSO_PARTITIONED(Slow, CopyUnderAStream);

TEST_P(CopyUnderAStream, ABaseBackupPublishesUnderAnotherName) {
  start_copy(" && rm -r data/pg_replslot/*");
  Process& relay = start_original();
  EXPECT_TRUE(exits(0, command_on_copy({"init", "--accept-gap"})));
  insert_on_copy(100);
  EXPECT_TRUE(exits(0, command_on_copy(kDrain)));
  expect_the_original_is_heard();
  EXPECT_EQ(relay.count_logged("another relay"), 0);
}

TEST_P(CopyUnderAStream, SoDoesADiskSnapshot) {
  start_copy("");
  Process& relay = start_original();
  insert_on_copy(100);
  EXPECT_TRUE(exits(0, command_on_copy(kDrain)));
  expect_the_original_is_heard();
  EXPECT_EQ(relay.count_logged("another relay"), 0);
}

class CrashedStream : public StreamTest {
 protected:
  CrashedStream() : StreamTest({.broker = Tenancy::kPrivate}) {}

  void raise_sequence(std::uint64_t lsn) {
    const std::string publisher = sql.value(
        "SELECT format('outbox-relay/%s/%s@%s/1/0.0/0', system_identifier, slot, server_starts) FROM "
        "pg_control_system(), outbox_relay.slots");
    BrokerControl{broker}.raise_sequence(name, StreamReader::kStream, publisher, lsn >> 5U << 30U);
  }
};

TEST_F(CrashedStream, ASequenceThatIsAheadOfTheDataLosesNothing) {
  init();
  save_slot();
  insert_separately(2);
  ASSERT_EQ(numbers(stored_by(kDrain)), range(1, 2));
  insert_separately(2);
  raise_sequence(parse_lsn(wal_lsn()));
  insert_separately(2);

  EXPECT_TRUE(exits(0, command(kDrain), {"the stream lacks it"}));
  EXPECT_EQ(numbers(stream.take_all()), range(3, 6));
  rewind_slot();
  insert();
  EXPECT_EQ(numbers(stored_by(kDrain)), Numbers{7});
}

// As a copy of the database does with commits whose server it cannot tell from the original.
TEST_F(CrashedStream, ASequenceThatIsRaisedUnderARunningRelayLosesNothing) {
  init();
  Process& relay = start();
  insert();
  ASSERT_EQ(numbers(stream.take(1)), Numbers{1});
  raise_sequence(parse_lsn(wal_lsn()) + (1U << 30U));
  insert_separately(10);
  EXPECT_EQ(numbers(stream.take(10)), range(2, 11));
  EXPECT_EQ(relay.count_logged("another relay has published"), 1);
}

}  // namespace
}  // namespace outbox::test
