// What consumers find in a stream.
#include <csignal>

#include "tests/support/amqp.h"
#include "tests/support/parking.h"
#include "tests/support/stream_fixture.h"

namespace outbox::test {
namespace {

class StreamMessages : public StreamTest {
 protected:
  void SetUp() override { init(); }

  // The events so far, as they arrive in a queue.
  Messages through_exchange(const Strings& flags) {
    const Strings to_stream = std::exchange(destination, {});
    init();
    Messages messages = unmarked(deliver(Strings{"replay", "--from-lsn", "earliest"} + flags));
    destination = to_stream;
    return without_buckets(messages);
  }
};

TEST_F(StreamMessages, LookAsTheyDoThroughAnExchange) {
  sql("ALTER TABLE outbox ALTER payload TYPE bytea USING NULL, ALTER payload DROP NOT NULL, ALTER event_type DROP NOT "
      "NULL");
  insert_event(
      *this, 0,
      {{"payload", "'\\x00ff0a'"},
       {"aggregate_id", "'Zoë'"},
       {"headers", R"(jsonb_build_object('text', 'é', 'long', repeat('x', 70000), 'empty', '', 'yes', true, 'no',
                    false, 'none', null, 'small', -1, 'large', 9007199254740993, 'real', 0.25, 'x-own', 'a',
                    'correlation_id', 'c', 'reply_to', 'r/1', repeat('k', 255), 1))"}});
  for (const char* body :
       {"NULL", "''", "repeat('x', 255)::bytea", "repeat('x', 256)::bytea", "repeat('x', 900000)::bytea"})
    insert_event(*this, 0, {{"payload", body}});
  insert_event(*this, 0, {{"payload", "''"}, {"event_type", "repeat('t', 200)"}, {"created_at", "'1970-01-01Z'"}});
  const Strings properties = shell_words(
      "--property app_id=shop --property priority=200 --property content_encoding=gzip --property expiration=600000");

  const Messages stored = stored_by(kDrain + properties);

  ASSERT_EQ(stored.size(), 7);
  EXPECT_EQ(stored, through_exchange(properties));
}

TEST_F(StreamMessages, AreCloudEventsOnRequest) {
  save_slot();
  insert();
  const Strings format = {"--format", "cloudevents-binary"};
  const Messages stored = stored_by(kDrain + format);
  EXPECT_EQ(stored.at(0).headers.at("cloudEvents_type").text, "placed");
  EXPECT_EQ(stored, through_exchange(format));
}

TEST_F(StreamMessages, HaveNestedHeadersAsJsonText) {
  insert_event(*this, 1, {{"headers", R"('{"list": [1, "a"], "map": {"b": null}, "x-stream-offset": "theirs"}')"}});
  const Message message = stored_by(kDrain).at(0);
  EXPECT_EQ(message.headers.at("list"), (Field{'S', R"([1,"a"])"}));
  EXPECT_EQ(message.headers.at("map"), (Field{'S', R"({"b":null})"}));
  EXPECT_TRUE(exits(0, command({"backfill", "--all", "--dry-run"}), {R"("list":"[1,\"a\"]")"}));
}

TEST_F(StreamMessages, ThatWouldBreakAConsumerOrAFrameAreInvalid) {
  insert_event(*this, 1, {{"headers", R"('{"x-basic-type": 1}')"}});
  insert_event(*this, 2, {{"headers", "jsonb_build_object(repeat('k', 256), 1)"}});
  insert_event(*this, 3, {{"aggregate_type", "repeat('r', 255)"}});
  insert_event(*this, 4, {{"payload", "to_jsonb(repeat('x', 1048576))"}});
  insert_event(*this, 5, {{"headers", "jsonb_build_object('trace', repeat('x', 131000))"}});
  insert_event(*this, 6, {{"headers", "(SELECT jsonb_object_agg(n, '') FROM generate_series(10000, 22000) n)"}});
  insert_event(*this, 7, {{"headers", "jsonb_build_object('trace', repeat('x', 130000))"}});

  EXPECT_EQ(numbers(stored_by(kDrain + kParkInvalid)), Numbers{7});
  const Strings reasons = parked(*this, "reason");
  ASSERT_EQ(reasons.size(), 6);
  EXPECT_TRUE(mentions(reasons[0], {"x-basic-type", "reserved"}));
  EXPECT_TRUE(mentions(reasons[1], {"header name has 256 bytes"}));
  EXPECT_TRUE(mentions(reasons[2], {"routing key"}));
  EXPECT_TRUE(mentions(reasons[3], {"stream.frame_max", "1048576"}));
  for (const auto& reason : {reasons[4], reasons[5]}) EXPECT_TRUE(mentions(reason, {"headers do not fit"}));
}

TEST_F(StreamMessages, HaveTheirTypeAsFilterValueWhereTheBrokerHasFilters) {
  for (const char* type : {"placed", "paid", "placed"}) {
    insert(1, type);
    ASSERT_TRUE(exits(0, command(kDrain)));  // so each is in a chunk of its own
  }
  Consumer consumer(broker.url(name), StreamReader::kStream, StreamStart{0, "placed"});
  // An older broker ignores the filter.
  EXPECT_EQ(numbers(consumer.take(2)), (Numbers{1, broker.version() >= std::pair{3, 13} ? 3 : 2}));
}

// The example of docs/streams.md.
TEST_F(StreamMessages, HaveTheirEffectOnceInAConsumerThatCommitsItsOffsetWithIt) {
  sql(read_file(OUTBOX_SOURCE_DIR "/examples/revenue.sql"));
  const Strings revenue = {OUTBOX_EXAMPLES_DIR "/revenue", postgres.url(name), broker.url(name), StreamReader::kStream};
  const auto pay = [&](int count) {
    sql(kInsertEvents +
        R"(SELECT 'payment', n, 'PaymentCompleted', '{"sku": "book", "cents": 5}' FROM generate_series(1, )" +
        std::to_string(count) + ") n");
  };
  start();
  insert();  // of another type
  pay(10);
  Process first(revenue);
  sql.wait_until("EXISTS (SELECT FROM revenue WHERE cents = 50)");

  Sql locker(postgres.url(name));  // it dies between its two writes
  locker("BEGIN; LOCK revenue");
  pay(10);
  sql.wait_until("EXISTS (SELECT FROM pg_locks WHERE relation = 'revenue'::regclass AND NOT granted)");
  first.signal(SIGKILL);
  first.wait();
  locker("COMMIT");
  const Process second(revenue);
  const Process third(revenue);
  pay(10);
  sql(kInsertEvents + R"(VALUES ('payment', 1, 'PaymentCompleted', '{"sku": "last", "cents": 1}'))");

  sql.wait_until("EXISTS (SELECT FROM revenue WHERE sku = 'last')");
  EXPECT_EQ(sql.number("SELECT cents FROM revenue WHERE sku = 'book'"), 150);
}

// The broker uses an offset for itself at the start of each segment.
TEST_F(StreamMessages, ThatRetentionHasRemovedStopThatConsumerAndOtherJumpsDoNot) {
  sql(read_file(OUTBOX_SOURCE_DIR "/examples/revenue.sql"));
  const Strings small = {"--stream", "small"};
  const Strings revenue = {OUTBOX_EXAMPLES_DIR "/revenue", postgres.url(name), broker.url(name), "small"};
  init(small + Strings{"--stream-segment-size", "2KB", "--stream-max-size", "40KB"});
  start(small);
  const auto pay = [&](int count) {  // each fills a segment
    while (count-- > 0) {
      sql(kInsertEvents +
          "VALUES ('payment', 1, 'PaymentCompleted', jsonb_build_object('sku', 'book', 'cents', 1, 'note', repeat('x', "
          "5000)))");
      wait_until_confirmed();
    }
  };
  pay(4);
  {
    const Process first(revenue);
    sql.wait_until("EXISTS (SELECT FROM revenue WHERE cents = 4)");
  }
  const std::string saved = sql.value("SELECT next FROM revenue_offset");
  EXPECT_GT(std::stoi(saved), 4);

  pay(25);
  const Outcome outcome = Process(revenue).wait();
  EXPECT_TRUE(exits(1, outcome, {"retention has removed offsets " + saved + " to"}));
  EXPECT_EQ(sql.number("SELECT cents FROM revenue"), 4);

  sql(outcome.err.substr(outcome.err.find("UPDATE")));
  const Process resumed(revenue);
  sql.wait_until("EXISTS (SELECT FROM revenue WHERE cents > 4)");
}

}  // namespace
}  // namespace outbox::test
