// Consumers cannot tell which version sent a message, but for the header outbox_bucket.
#include <regex>

#include "tests/support/parking.h"
#include "tests/upgrade/versions.h"

namespace outbox::test {
namespace {

const std::regex kBucketMember{R"(,"outbox_bucket":"\d+")"};
const std::string kHeadersOfEveryType = R"('{
  "text": "é\"\n", "whole": 9007199254740993, "fraction": 1.5, "huge": 123456789012345678901234567890, "flag": true,
  "nothing": null, "list": [1, "a", [false]], "table": {"inner": {"n": -1}},
  "correlation_id": "c-1", "reply_to": "replies", "tracestate": "shop=7",
  "traceparent": "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"}')";

class SameMessages : public UpgradeTest {
 protected:
  // The release sets up the slot. `flags` go to every later command.
  void set_up(const Strings& flags) {
    init(flags);
    bookmark();
  }

  // Compares every way of sending the events written since set_up(). `backfill` sees only the `rows` among them.
  void expect_the_same_from_every_verb(std::size_t events, std::size_t rows, const Strings& extra_flags = {}) {
    const Strings flags = settings + extra_flags;
    SCOPED_TRACE(testing::PrintToString(flags));
    expect_the_same("run", events, [&] {
      rewind();
      return without_buckets(drain(flags));
    });
    expect_the_same("parked retry", events, [&] {
      park_backlog(settings);
      return without_buckets(deliver(Strings{"parked", "retry", "--all"} + flags));
    });
    expect_the_same_resending(Strings{"replay", "--from-lsn", "earliest"} + flags, events);
    if (rows > 0) expect_the_same_resending(Strings{"backfill", "--all"} + flags, rows);
  }

  void expect_the_same_in_every_format(std::size_t events, std::size_t rows) {
    for (const std::string format : {"raw", "cloudevents", "cloudevents-binary"}) {
      expect_the_same_from_every_verb(events, rows, {"--format", format});
    }
  }

  void expect_the_same_resending(const Strings& arguments, std::size_t count) {
    expect_the_same(arguments.front(), count, [&] { return without_buckets(deliver(arguments)); });
    expect_the_same(arguments.front() + " --dry-run", count, [&] {
      return lines(std::regex_replace(command(arguments + Strings{"--dry-run"}).out, kBucketMember, ""));
    });
  }

 private:
  template <typename Action>
  void expect_the_same(const std::string& verb, std::size_t count, const Action& send) {
    const auto [released, current] = with_both(send);
    ASSERT_EQ(released.size(), count) << verb;
    ASSERT_EQ(current.size(), count) << verb;
    for (std::size_t at = 0; at < count; ++at) EXPECT_EQ(current[at], released[at]) << verb;
  }
};
FOR_EACH_PLUGIN(SameMessages);

TEST_P(SameMessages, FromTheDefaultTable) {
  set_up({});
  insert(2);
  insert_event(*this, 3, {{"headers", kHeadersOfEveryType}, {"payload", R"('{"b": [1.50, "ü"], "a": null}')"}});
  insert_event(*this, 4, {{"payload", "NULL"}, {"created_at", "'2020-01-31 08:15:59.25+01'"}});
  insert_event(*this, 5, {{"headers", R"('{"content_type": "text/csv"}')"}, {"event_type", "'paid'"}});
  expect_the_same_in_every_format(5, 5);
}

TEST_P(SameMessages, WithBinaryPayloads) {
  sql("CREATE TABLE outbox (id bigint PRIMARY KEY, event_type text, aggregate_id int, payload bytea)");
  set_up({});
  sql(R"(INSERT INTO outbox VALUES (1, 'a', 7, '\x00ff5c80'), (2, 'b', NULL, ''), (3, 'c', 7, NULL), (4, 'd', 8, 'é'))");
  expect_the_same_in_every_format(4, 4);
}

TEST_P(SameMessages, FromATableWithoutAnIdAndWithOtherNames) {
  sql(R"(CREATE TABLE "Events" ("Type" text, "Content" text, "OccurredOnUtc" timestamp))");
  set_up({"--table", R"("Events")"});
  sql(R"(INSERT INTO "Events" VALUES ('a', E'plain\ttext', '2020-01-01'), ('b', '{ "a":1 }', '2020-01-02 03:04:05.6'))");
  // `backfill` has no LSN to make an id of.
  expect_the_same_in_every_format(2, 0);
}

TEST_P(SameMessages, WithTemplatesAndChosenColumns) {
  sql("CREATE TABLE outbox (id int PRIMARY KEY, kind text, document text, target text, urgent bool, token bytea, "
      "price numeric)");
  set_up({"--column", "event_type=kind", "--column", "payload=document"});
  sql(R"(INSERT INTO outbox VALUES (1, 'placed', '<a/>', 'outbox', true, '\x00ff', 1.50),
                                   (2, 'paid', '<b/>', 'outbox', false, '', -0.001))");
  const Strings templates = {"--exchange",     "{target}",       "--routing-key", "{{{event_type}}}.{urgent}.{price}",
                             "--header",       "token={token}",  "--header",      "origin=shop-{id}",
                             "--content-type", "application/xml"};
  expect_the_same_from_every_verb(2, 2, templates);
  expect_the_same_from_every_verb(2, 2,
                                  templates + Strings{"--format", "cloudevents-binary", "--cloudevents-prefix", "ce-",
                                                      "--cloudevents-source", "urn:shop"});
  expect_the_same_resending({"replay", "--from-lsn", "earliest", "--match", "kind=paid", "--column", "payload=document",
                             "--routing-key", "{kind}"},
                            1);
}

TEST_P(SameMessages, FromLogicalMessagesAmongRows) {
  sql(released_file("schemas/emit.sql"));
  set_up({"--message-prefix", "outbox"});
  sql("BEGIN");
  sql(R"(SELECT outbox_emit('order', '1', 'placed', '{ "total" :1 }', )" + kHeadersOfEveryType + ")");
  insert();
  sql(R"(SELECT pg_logical_emit_message(true, 'outbox',
                                        '{"aggregateType": "order", "type": "bare", "payload": [2]}'))");
  sql("COMMIT");
  expect_the_same_in_every_format(3, 1);
}

}  // namespace
}  // namespace outbox::test
