// Rows and tables as outbox libraries really write them. None of them may stop the stream.
#include "tests/support/check_fixture.h"
#include "tests/support/monitor.h"
#include "tests/support/parking.h"

namespace outbox::test {
namespace {

class LibraryRows : public RelayTest {};
FOR_EACH_PLUGIN(LibraryRows);

TEST_P(LibraryRows, EverySpellingOfNoneMeansNoHeaders) {
  sql("CREATE TABLE outbox (type text DEFAULT 'placed', payload text, headers text)");
  init();
  int count = 0;
  for (const std::string none : {"[]", " [ ] ", "{}", "", " ", "null", "NULL", "None", "nil", "undefined", R"("")",
                                 R"("{}")", R"("[]")", R"("null")", "a:0:{}", "N;"}) {
    sql("INSERT INTO outbox (payload, headers) VALUES (" + std::to_string(++count) + ", '" + none + "')");
  }
  const Messages messages = drain();
  ASSERT_EQ(numbers(messages), range(1, count));
  for (const Message& message : messages) EXPECT_EQ(message.headers.size(), 3U) << message;
}

TEST_P(LibraryRows, ATimeThatCannotBeCarriedCountsAsNull) {
  sql("CREATE TABLE outbox (id serial PRIMARY KEY, type text DEFAULT 'placed', payload json DEFAULT '1', created_at "
      "timestamptz)");
  init();
  const Monitor monitor;
  Process& relay = start(monitor.flags() + Strings{"--format", "cloudevents"});
  sql("INSERT INTO outbox (created_at) VALUES (NULL), ('-infinity'), ('infinity'), ('0001-01-01Z'), "
      "('1969-12-31 23:59:59Z'), ('0044-03-15 BC'), ('10000-01-01Z')");
  const Messages messages = take(7);
  for (const Message& message : messages) {
    EXPECT_EQ(message.properties.at("timestamp"), messages[0].properties.at("timestamp"));
    EXPECT_EQ(message.body.find("\"time\""), std::string::npos) << message;
  }
  monitor.wait_for(R"(adjusted_total{part="time"})", 6);
  relay.stop();
  EXPECT_EQ(relay.count_logged("counts as NULL"), 1U);
  for (const Message& message : deliver({"backfill", "--all"})) EXPECT_FALSE(message.properties.contains("timestamp"));
}

TEST_P(LibraryRows, APropertyThatDoesNotFitGoesWholeIntoAHeader) {
  init();
  const std::string type(270, 't');
  const std::string reference(256, 'r');
  const Monitor monitor;
  Process& relay = start(monitor.flags() + Strings{"--routing-key", "fixed", "--format", "cloudevents-binary"});
  insert_event(*this, 1, {{"event_type", "'" + type + "'"}});
  insert_event(*this, 2, {{"event_type", "'" + type + "'"}});
  insert_event(*this, 3, {{"event_type", "'" + type + "'"}, {"headers", R"('{"type": "the row''s own"}')"}});
  insert_event(*this, 4, {{"headers", R"('{"correlation_id": ")" + reference + R"(", "reply_to": ["a"]}')"}});
  const Messages messages = take(4);
  EXPECT_FALSE(messages[0].properties.contains("type"));
  EXPECT_EQ(messages[0].headers.at("type"), (Field{'S', type}));
  EXPECT_EQ(messages[0].headers.at("cloudEvents_type").text, type);
  EXPECT_EQ(messages[2].headers.at("type").text, "the row's own");
  EXPECT_EQ(messages[2].headers.at("outbox_type").text, type);
  EXPECT_FALSE(messages[3].properties.contains("correlation_id") || messages[3].properties.contains("reply_to"));
  EXPECT_EQ(messages[3].headers.at("correlation_id").text, reference);
  EXPECT_EQ(messages[3].headers.at("reply_to").kind, 'A');
  monitor.wait_for(R"(adjusted_total{part="property"})", 5);
  relay.stop();
  EXPECT_EQ(relay.count_logged("goes in the header type"), 1U);
  EXPECT_EQ(relay.count_logged("goes in the header correlation_id"), 1U);
}

TEST_P(LibraryRows, AmbiguityMattersOnlyInARoleThatIsUsed) {
  sql(R"(CREATE TABLE outbox ("Id" serial PRIMARY KEY, "Type" text, "EventName" text, "Payload" text,
                              "Dispatched" boolean, "DispatchedAt" timestamptz))");
  const Strings flags = {"--routing-key", "{EventName}", "--property", "type={Type}"};
  init(flags);
  sql(R"(INSERT INTO outbox VALUES (1, 'a', 'b', '1'))");
  for (const Strings& use : {kMark, Strings{"--skip-dispatched"}, Strings{"--header", "h={dispatched_at?}"}})
    EXPECT_TRUE(exits(2, command(Strings{"run", "--drain"} + flags + use), {"could each be the dispatched_at"}));
  EXPECT_TRUE(exits(2, command({"run", "--drain"}), {"could each be the event_type"}));
  EXPECT_EQ(drain(flags).at(0).routing_key, "b");
}

TEST_P(LibraryRows, ARestoredDumpSendsOnlyItsUnmarkedRows) {
  init();
  const Strings skip = {"--skip-dispatched"};
  const Monitor monitor;
  Process& relay = start(monitor.flags() + skip + kMark);
  sql("INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload, dispatched_at) "
      "SELECT 'order', 1, 'placed', to_json(n), mark::timestamptz FROM (VALUES (1, '2024-01-01Z'), (2, NULL), "
      "(3, '-infinity'), (4, '0001-01-01Z'), (5, '2024-01-01Z')) v (n, mark)");
  const Messages messages = take(3);
  EXPECT_EQ(numbers(messages), range(2, 4));
  EXPECT_EQ(messages[0].seq(), 1);
  monitor.wait_for("skipped_total", 2);
  wait_until_confirmed();
  relay.stop();
  EXPECT_EQ(relay.count_logged("inserted already marked"), 1U);
  EXPECT_EQ(rows("dispatched_at > '2024-06-01'"), range(2, 4));
  EXPECT_EQ(numbers(deliver(Strings{"replay", "--from-lsn", "earliest"} + skip)), range(2, 4));
  EXPECT_EQ(deliver(Strings{"backfill", "--all"} + skip).size(), 5U);
}

TEST_P(LibraryRows, CleanUpOutlastsAChangeOfTheIdsType) {
  sql("CREATE TABLE outbox (id text PRIMARY KEY, type text DEFAULT 'placed', payload json)");
  init();
  sql("INSERT INTO outbox (id, payload) VALUES ('legacy-1', '1'), ('00000000-0000-0000-0000-000000000002', '2')");
  sql("ALTER TABLE outbox ALTER id TYPE uuid USING CASE WHEN id LIKE 'legacy%' THEN gen_random_uuid() ELSE id::uuid "
      "END");
  sql("INSERT INTO outbox (id, payload) VALUES (gen_random_uuid(), '3')");
  EXPECT_TRUE(
      exits(0, command({"run", "--drain", "--after-confirm", "delete"}), {"type of the id column has changed"}));
  EXPECT_EQ(numbers(take_all()), range(1, 3));
  EXPECT_EQ(rows(), Numbers{1});
}

TEST_P(LibraryRows, CleanUpGoesByTheWholeKey) {
  sql("CREATE TABLE outbox (tenant varchar(8), id int, type text DEFAULT 'placed', payload json, sent_at timestamptz)");
  sql("INSERT INTO outbox (tenant, id, payload) VALUES ('other', 1, '0')");
  init();
  EXPECT_TRUE(exits(2, command(Strings{"run", "--drain"} + kMark), {"CREATE UNIQUE INDEX CONCURRENTLY"}));
  sql("CREATE UNIQUE INDEX ON outbox (tenant, id)");
  sql(R"(INSERT INTO outbox (tenant, id, payload) VALUES ('a"\', 1, '1'), (NULL, 1, '2'))");
  EXPECT_EQ(numbers(drain(kMark)), range(1, 2));
  EXPECT_EQ(rows("sent_at IS NULL"), Numbers{0});
  Process& relay = start(kMark + kFrequentChecks + Strings{"--retain", "0s"});
  sql.wait_until("SELECT count(*) = 1 FROM outbox");
  relay.stop();
  EXPECT_EQ(rows(), Numbers{0});
}

TEST_P(LibraryRows, ARowFromBeforeItsKeyGrewIsCleanedUpOnlyIfItsIdIsUnique) {
  sql("CREATE TABLE outbox (id int, type text DEFAULT 'placed', payload json)");
  init();
  sql("INSERT INTO outbox (id, payload) VALUES (1, '1'), (2, '2')");
  sql("ALTER TABLE outbox ADD tenant int NOT NULL DEFAULT 7, ADD PRIMARY KEY (tenant, id)");
  sql("INSERT INTO outbox (id, payload, tenant, type) VALUES (2, '3', 8, NULL)");
  EXPECT_EQ(numbers(drain(kParkInvalid + Strings{"--after-confirm", "delete"})), range(1, 2));
  EXPECT_EQ(rows(), range(2, 3));
}

TEST_P(LibraryRows, AKeyThatIncludesThePayloadNeverFindsAnotherRow) {
  sql("CREATE TABLE outbox (id int, type text, payload text, UNIQUE (id, payload))");
  init();
  sql("INSERT INTO outbox VALUES (1, 'placed', '1'), (1, NULL, NULL), (2, 'placed', '2')");
  EXPECT_EQ(numbers(drain(kParkInvalid + Strings{"--after-confirm", "delete"})), range(1, 2));
  EXPECT_EQ(sql("SELECT coalesce(payload, 'parked') FROM outbox ORDER BY 1"), (Strings{"1", "parked"}));
}

TEST_P(LibraryRows, ARunningRelayWarnsOfAGeneratedColumnThatItWouldNotGet) {
  sql("CREATE TABLE outbox (type text, payload jsonb)");
  init();
  Process& relay = start({"--check-interval", "20ms"});
  sql("ALTER TABLE outbox ADD aggregate_id text GENERATED ALWAYS AS (payload ->> 'id') STORED");
  sql(R"(INSERT INTO outbox VALUES ('placed', '{"id": "7"}'))");
  if (plugin == "wal2json") {
    EXPECT_EQ(take(1).at(0).headers.at("aggregate_id").text, "7");
  } else {
    EXPECT_FALSE(take(1).at(0).headers.contains("aggregate_id"));
    relay.wait_for_log("cannot start on the table as it is now");
    EXPECT_TRUE(mentions(after_last("as it is now", relay.err()), {"aggregate_id", "generated"}));
  }
}

class Since15PartitionedOutbox : public CheckTest {
 protected:
  Since15PartitionedOutbox() : CheckTest({}, "pgoutput") {}

  void expect_sent_once_with_skipping() {
    init();
    EXPECT_TRUE(exits(0, command({"init"}), {"is partitioned by", "--skip-dispatched"}));
    const Strings flags = kMark + Strings{"--skip-dispatched"};
    expect_finding(0, "partitioning", {"sent again", "--skip-dispatched"});
    EXPECT_TRUE(exits_without(0, command(Strings{"check"} + flags), {"partitioning"}));
    sql("INSERT INTO outbox (id, payload) VALUES (1, '1'), (2, '2')");
    EXPECT_EQ(numbers(drain(flags)), range(1, 2));
    EXPECT_EQ(sql.number("SELECT count(*) FROM sent"), 2);
    EXPECT_EQ(drain(flags), Messages{});
    sql("INSERT INTO outbox (id, payload) VALUES (1, '1'), (3, '3')");  // the first again, as a producer's retry does
    EXPECT_EQ(numbers(drain(flags)), (Numbers{1, 3}));
    EXPECT_TRUE(sql.holds("EXISTS (SELECT FROM sent WHERE id = 3)"));
  }
};

TEST_F(Since15PartitionedOutbox, ByTimeIsCleanedUp) {
  sql("CREATE TABLE outbox (id int, type text DEFAULT 'placed', payload json, created_at timestamptz, "
      "PRIMARY KEY (id, created_at)) PARTITION BY RANGE (created_at); "
      "CREATE TABLE old PARTITION OF outbox FOR VALUES FROM (MINVALUE) TO ('2025-01-01'); "
      "CREATE TABLE new PARTITION OF outbox DEFAULT; INSERT INTO outbox VALUES (1, 'unsent', '0', '2020-01-01')");
  init();
  sql("INSERT INTO outbox SELECT n, 'placed', to_json(n), clock_timestamp() FROM generate_series(1, 3000) n");
  EXPECT_TRUE(exits_without(0, command({"check"}), {"partitioning"}));
  EXPECT_EQ(numbers(drain({"--after-confirm", "delete"})), range(1, 3000));
  EXPECT_EQ(rows(), Numbers{0});
}

TEST_F(Since15PartitionedOutbox, ByItsSentFlagIsWarnedOfAndSentOnce) {
  sql("CREATE TABLE outbox (id int, type text DEFAULT 'placed', payload json, dispatched boolean DEFAULT false, "
      "PRIMARY KEY (id, dispatched)) PARTITION BY LIST (dispatched); "
      "CREATE TABLE unsent PARTITION OF outbox FOR VALUES IN (false); CREATE TABLE sent PARTITION OF outbox DEFAULT");
  expect_sent_once_with_skipping();
}

TEST_F(Since15PartitionedOutbox, ByItsSentTimeIsWarnedOfAndSentOnce) {
  sql("CREATE TABLE outbox (id int, type text DEFAULT 'placed', payload json, published_at timestamp, "
      "UNIQUE (id, published_at)) PARTITION BY LIST (published_at); "
      "CREATE TABLE unsent PARTITION OF outbox FOR VALUES IN (NULL); CREATE TABLE sent PARTITION OF outbox DEFAULT");
  expect_sent_once_with_skipping();
}

TEST_F(Since15PartitionedOutbox, ByAnExpressionOverAStatusIsWarnedOf) {
  sql("CREATE TABLE outbox (type text, payload json, status text) PARTITION BY LIST ((status = 'new'))");
  init();
  expect_finding(0, "partitioning", {"\"status\"", "partition by time"});
}

class LikelyMistakes : public CheckTest {};

TEST_F(LikelyMistakes, AreNamedByInitCheckAndRunWithAFixThatWorks) {
  sql(R"(CREATE TABLE outbox (id int, topic text, metadata json, payload json, "CorrelationId" uuid, traceparent text))");
  init();
  const Strings warnings = {"empty routing key", "--routing-key '{topic}'", "'correlation_id={CorrelationId?}'"};
  EXPECT_TRUE(exits(0, command({"init"}), warnings));
  EXPECT_TRUE(exits(0, command({"run", "--drain"}), warnings));
  expect_finding(0, "routing_key", {"--routing-key '{topic}'"});
  const std::string fix = expect_finding(0, "unmapped_columns", {"CorrelationId", "traceparent"});
  const Strings flags = shell_words(after_last(" add ", fix)) + Strings{"--routing-key", "{topic}"};
  EXPECT_TRUE(exits_without(0, command(Strings{"check"} + flags), {"routing_key", "unmapped_columns"}));
  EXPECT_TRUE(exits_without(0, command({"check", "--routing-key", ""}), {"empty routing key"}));

  const std::string uuid = "00000000-0000-0000-0000-000000000001";
  sql("INSERT INTO outbox VALUES (1, 'orders', NULL, '1', '" + uuid + "', NULL)");
  const Message message = drain(flags).at(0);
  EXPECT_EQ(message.routing_key, "orders");
  EXPECT_EQ(message.properties.at("correlation_id"), uuid);
}

TEST_F(LikelyMistakes, InSettingsThatStillWork) {
  init({"--message-prefix", "events"});
  const Strings prefix = {"--message-prefix", "events"};
  expect_finding(0, "content_type", {"--property content_type=text/csv"},
                 prefix + Strings{"--content-type", "text/csv"});
  expect_finding(0, "templates", {"tennant"}, prefix + Strings{"--header", "tenant={tennant?}"});
  expect_finding(0, "templates", {"leaves the payload out"}, prefix + Strings{"--envelope", R"(["{id}"])"});
  sql("ALTER TABLE outbox ALTER dispatched_at SET DEFAULT now()");
  expect_finding(0, "skipping", {"now()", "every new row"}, prefix + Strings{"--skip-dispatched"});
  expect_finding(0, "emitters", {"pg_logical_emit_message"}, prefix);
  for (const std::string& function :
       sql("SELECT oid::regprocedure FROM pg_proc WHERE proname = 'pg_logical_emit_message'"))
    sql("REVOKE EXECUTE ON FUNCTION " + function + " FROM PUBLIC");
  expect_ok("emitters", prefix);
}

}  // namespace
}  // namespace outbox::test
