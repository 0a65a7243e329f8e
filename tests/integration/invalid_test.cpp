// Events that cannot be published, whether the relay sees that itself or the broker closes the channel.
#include "tests/support/fixture.h"
#include "tests/support/parking.h"
#include "tests/support/proxy.h"

namespace outbox::test {
namespace {

struct Flaw {
  Columns columns;
  std::string named_in_reason;
};

Columns headers(const std::string& json) { return {{"headers", "'" + json + "'"}}; }

std::vector<Flaw> flaws() {
  const std::string too_long(256, 'x');
  return {
      {{{"payload", "rpad('1', 1025)"}}, "max-message-size"},
      {{{"id", "NULL"}}, "id"},
      {{{"id", "'" + too_long + "'"}}, "255"},
      {{{"route", "repeat('é', 128)"}}, "255"},
      {{{"target", "'" + too_long + "'"}}, "255"},
      {{{"route", "NULL"}}, "route"},
      {{{"target", "NULL"}}, "target"},
      {headers(R"({")" + too_long + R"(": 1})"), "255"},
      {headers(R"({"big": ")" + std::string(140'000, 'x') + R"("})"), "frame"},
      {headers(R"({"unfinished": )"), "headers"},
      {headers("[1, 2]"), "object"},
      {headers(R"({"twice": 1, "twice": 2})"), "twice"},
      {headers(R"({"CC": ["elsewhere"]})"), "CC"},
      {headers(R"({"BCC": ["elsewhere"]})"), "BCC"},
      {headers(R"({"outbox_lsn": "0/0"})"), "outbox_lsn"},
      {headers(R"({"x-death": []})"), "x-death"},
      {headers(R"({"aggregate_id": "another"})"), "aggregate_id"},
  };
}

class InvalidRow : public RelayTest {
 protected:
  // Loosens the table, so that it accepts every flaw.
  void SetUp() override {
    init();
    sql("ALTER TABLE outbox DROP CONSTRAINT outbox_pkey, ALTER id TYPE text, ALTER payload TYPE text, "
        "ALTER headers TYPE text, ADD route text DEFAULT 'anywhere', ADD target text DEFAULT 'outbox'");
    sql("ALTER TABLE outbox ALTER id DROP NOT NULL");
  }

  const Strings flags_ = {"--exchange", "{target}", "--routing-key", "{route}", "--max-message-size", "1kB"};
};
FOR_EACH_PLUGIN(InvalidRow);

TEST_P(InvalidRow, EachKindIsFoundBeforeItIsSent) {
  const std::vector<Flaw> all = flaws();
  int valid = 0;
  for (const Flaw& flaw : all) {
    insert_for(*this, ++valid, 0, "placed", flaw.columns);
    insert_for(*this, 0, valid);
  }
  const Proxy proxy(broker.port());
  amqp_url = broker.url(name, {.port = proxy.port()});
  EXPECT_EQ(numbers(drain(flags_ + kParkInvalid)), range(1, valid));
  EXPECT_EQ(proxy.connections(), 1U) << "the broker had to refuse one";
  const Strings reasons = parked(*this, "reason");
  ASSERT_EQ(reasons.size(), all.size());
  for (std::size_t i = 0; i < all.size(); ++i) EXPECT_TRUE(mentions(reasons[i], {all[i].named_in_reason})) << i;
}

TEST_P(InvalidRow, ValuesAtTheLimitsArriveWhole) {
  const std::string longest(255, 'x');
  const std::string quoted = "'" + longest + "'";
  insert_event(*this, 1, {{"id", quoted}, {"event_type", quoted}, {"route", quoted}, {"payload", "rpad('1', 1024)"}});
  const Messages messages = drain(flags_);
  ASSERT_EQ(messages.size(), 1U);
  EXPECT_EQ(messages[0].id(), longest);
  EXPECT_EQ(messages[0].properties.at("type"), longest);
  EXPECT_EQ(messages[0].routing_key, longest);
  EXPECT_EQ(messages[0].body.size(), 1024U);
}

class Invalid : public SandboxTest {
 protected:
  void SetUp() override { init(); }

  // A backlog of events 1 to 100, with event 0 in the middle. Returns its id.
  std::string insert_amid_others(const Columns& columns) {
    sql("BEGIN");
    insert(50);
    std::string id = insert_for(*this, 0, 0, "placed", columns);
    insert(50);
    sql("COMMIT");
    return id;
  }

  void expect_held(const std::string& id, const Strings& flags, const std::string& cause) {
    Process& relay = start(flags);
    relay.wait_for_log("holding message");
    EXPECT_TRUE(mentions(after_last("holding message", relay.err()), {id, cause}));
    EXPECT_TRUE(exits(0, relay.stop()));
    EXPECT_EQ(parked(*this), Strings{});
  }

  void expect_parked(const std::string& id, const Strings& flags, const std::string& cause, int first = 1) {
    EXPECT_EQ(first_deliveries(drain(flags)), range(first, 100));
    ASSERT_EQ(parked(*this), Strings{id});
    EXPECT_TRUE(mentions(parked(*this, "reason")[0], {cause}));
  }

  void declare_internal_exchange(const std::string& exchange) {
    broker.api("PUT", "exchanges/" + name + "/" + exchange, R"({"type": "topic", "internal": true})");
  }

  // Rows go to the exchange "outbox" unless their column "target" names another.
  Strings exchange_from_the_row() {
    sql("ALTER TABLE outbox ADD target text NOT NULL DEFAULT 'outbox'");
    return {"--exchange", "{target}"};
  }
};

TEST_F(Invalid, NothingPassesOneThatIsHeld) {
  const std::string id = insert_amid_others(kForbiddenHeader);
  expect_held(id, kParkUnroutable + kHoldInvalid, "CC");
  EXPECT_EQ(first_deliveries(take_all()), range(1, 50));
  expect_parked(id, {}, "CC", 51);
}

TEST_F(Invalid, TheDefaultSizeLimitIs16MiB) {
  constexpr std::size_t kLimit = std::size_t{16} << 20U;
  sql("ALTER TABLE outbox ALTER payload TYPE text");
  insert_event(*this, 1, {{"payload", "rpad('1', " + std::to_string(kLimit) + ")"}});
  const std::string id = insert_event(*this, 2, {{"payload", "rpad('2', " + std::to_string(kLimit + 1) + ")"}});
  const Messages messages = drain(kParkInvalid);
  ASSERT_EQ(messages.size(), 1U);
  EXPECT_EQ(messages[0].body.size(), kLimit);
  EXPECT_EQ(parked(*this), Strings{id});
  EXPECT_EQ(parked(*this, "length(fields ->> 'payload')"), Strings{std::to_string(kLimit + 1)});
}

TEST_F(Invalid, TheMessageThatClosedTheChannelIsFound) {
  const std::string id = insert_amid_others(kRefusedByTheBroker);
  expect_held(id, kParkUnroutable + kHoldInvalid, "PRECONDITION_FAILED");
  expect_parked(id, {}, "PRECONDITION_FAILED");
}

TEST_F(Invalid, SeveralCulpritsInOneWindowAreAllFound) {
  Strings culprits;
  for (const int neighbours : {10, 0, 1, 10}) {
    culprits.push_back(insert_event(*this, 0, kRefusedByTheBroker));
    insert(neighbours);
  }
  EXPECT_EQ(first_deliveries(drain(kParkInvalid)), range(1, 21));
  EXPECT_EQ(parked(*this), culprits);
}

TEST_F(Invalid, AMissingExchangeThatTheRowChoseIsUnroutable) {
  const Strings flags = exchange_from_the_row();
  const std::string id = insert_amid_others({{"target", "'nowhere'"}});
  expect_held(id, flags + kHoldRefused, "NOT_FOUND");
  expect_parked(id, flags + kParkUnroutable, "NOT_FOUND");
}

TEST_F(Invalid, AForbiddenExchangeThatTheRowChoseIsInvalid) {
  const Strings flags = exchange_from_the_row();
  declare_internal_exchange("closed");
  const std::string id = insert_amid_others({{"target", "'closed'"}});
  expect_held(id, flags + kParkUnroutable + kHoldInvalid, "ACCESS_REFUSED");
  expect_parked(id, flags + kParkInvalid, "ACCESS_REFUSED");
}

TEST_F(Invalid, NoMessageIsBlamedForAFixedExchange) {
  declare_internal_exchange("closed");
  insert(10);
  const Strings flags = kParkInvalid + kParkUnroutable;
  expect_held(id_of(1), flags + Strings{"--exchange", "closed"}, "ACCESS_REFUSED");
  expect_held(id_of(1), flags + Strings{"--exchange", "nowhere"}, "NOT_FOUND");
  EXPECT_EQ(numbers(drain()), range(1, 10));
}

}  // namespace
}  // namespace outbox::test
