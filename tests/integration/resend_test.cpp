// What replay and backfill have in common.
#include <algorithm>
#include <csignal>

#include "tests/support/fixture.h"
#include "tests/support/json.h"
#include "tests/support/proxy.h"

namespace outbox::test {
namespace {

// The parameter is a plugin for replay, or "backfill", which reads no slot.
class Resend : public testing::WithParamInterface<std::string>, public SandboxTest {
 protected:
  Resend() : SandboxTest({}, from_table() ? plugins().front() : GetParam()) {}
  void SetUp() override { init(); }

  static bool from_table() { return GetParam() == "backfill"; }
  static Strings verb() { return {from_table() ? "backfill" : "replay"}; }
  static Strings everything() { return verb() + (from_table() ? Strings{"--all"} : Strings{"--from-lsn", "earliest"}); }
  static Strings resumption(const Outcome& outcome) {
    return verb() + shell_words(after_last("resume with ", outcome.err));
  }

  void insert_each(const Strings& event_types) {
    for (const std::string& event_type : event_types) insert(1, event_type);
  }
  Numbers resend(const Strings& flags) { return numbers(deliver(everything() + flags)); }
};
INSTANTIATE_TEST_SUITE_P(, Resend, testing::Values(plugins().back(), std::string("backfill")),
                         [](const auto& test) { return test.param; });

TEST_P(Resend, MatchesSelectAndRoutingAims) {
  insert_each({"placed", "paid", "shipped", "paid"});
  EXPECT_EQ(resend({"--match", "event_type=paid"}), (Numbers{2, 4}));
  EXPECT_EQ(resend({"--match", "event_type=paid", "--match", "event_type=placed"}), (Numbers{1, 2, 4}));
  EXPECT_EQ(resend({"--match", "event_type=paid", "--match", "aggregate_id=4"}), Numbers{4});
  EXPECT_TRUE(exits(2, command(everything() + Strings{"--match", "colour=red"}), {"colour"}));
  declare_queue("billing", "nothing");
  EXPECT_EQ(resend({"--exchange", "", "--routing-key", "billing"}), Numbers{});
  EXPECT_EQ(numbers(take_all("billing")), range(1, 4));
}

TEST_P(Resend, MatchesAColumnThatHasNoRole) {
  sql("ALTER TABLE outbox ADD tenant text DEFAULT 'north'");
  insert();
  sql("ALTER TABLE outbox ALTER tenant SET DEFAULT 'south'");
  insert();
  EXPECT_EQ(resend({"--match", "tenant=south"}), Numbers{2});
}

TEST_P(Resend, ADryRunPrintsJsonLinesAndNeedsNoBroker) {
  sql("ALTER TABLE outbox ALTER payload TYPE bytea USING NULL");
  sql(kInsertEvents + "VALUES ('order', 7, 'paid', 'text')");
  sql(kInsertEvents + R"(VALUES ('order', 8, 'paid', '\xff00'))");
  const Message original = drain().at(0);
  const Proxy proxy(broker.port());
  amqp_url = broker.url(name, {.port = proxy.port()});
  const Outcome outcome = command(everything() + Strings{"--dry-run"}, {"OUTBOX_RELAY_AFTER_CONFIRM=delete"});
  ASSERT_TRUE(exits(0, outcome));
  const Strings printed = lines(outcome.out);
  ASSERT_EQ(printed.size(), 2U);
  EXPECT_EQ(json_at(printed[0], "/exchange"), "outbox");
  EXPECT_EQ(json_at(printed[0], "/routing_key"), "order.paid");
  for (const std::string key : {"message_id", "type", "content_type", "timestamp"}) {
    EXPECT_EQ(json_at(printed[0], "/" + key), original.properties.at(key));
  }
  EXPECT_EQ(json_at(printed[0], "/headers/aggregate_id"), "7");
  EXPECT_EQ(json_at(printed[0], "/body"), "text");
  EXPECT_EQ(json_at(printed[1], "/body_base64"), "/wA=");
  EXPECT_EQ(proxy.connections(), 0U);
  EXPECT_EQ(sql.number("SELECT count(*) FROM outbox"), 2);
}

TEST_P(Resend, KeepsToTheRateAndDrawsABarOnlyOnATerminal) {
  insert(60);
  const Strings arguments = everything() + Strings{"--rate", "50"};
  const auto began = Clock::now();
  const Outcome plain = command(arguments);
  EXPECT_GE(Clock::now() - began, 1s);
  EXPECT_TRUE(mentions(plain.out, {"60 confirmed"}));
  EXPECT_EQ(plain.err.find_first_of("\r\033"), std::string::npos);

  std::string line;
  for (const std::string& word : command_line(arguments)) line += " '" + word + "'";
  const Outcome drawn = Process({"script", "-qec", line, "/dev/null"}, {"TERM=xterm", "SHELL=/bin/sh"}).wait();
  ASSERT_TRUE(exits(0, drawn, {"60 confirmed"}));
  // A terminal puts a carriage return before each line feed. The others redraw the bar.
  EXPECT_GT(std::ranges::count(drawn.out, '\r'), std::ranges::count(drawn.out, '\n'));
}

TEST_P(Resend, AnInterruptionSaysWhereToResume) {
  insert_separately(300);
  Process& sender = spawn(everything() + Strings{"--rate", "20"});
  wait_until("some are sent", [&] { return depth() >= 5; });
  sender.signal(SIGINT);
  const Outcome outcome = sender.wait();
  ASSERT_TRUE(exits(1, outcome));
  EXPECT_TRUE(mentions(outcome.out + outcome.err, {" confirmed"}));
  const Numbers before = numbers(take_all());
  EXPECT_EQ(before, range(1, before.back()));
  const Numbers after = numbers(deliver(resumption(outcome)));
  ASSERT_FALSE(after.empty());
  EXPECT_GT(after.front(), 1);
  EXPECT_LE(after.front(), before.back() + 1);
  EXPECT_EQ(after, range(after.front(), 300));
}

TEST_P(Resend, AnUnroutableEventIsNamedUnlessDropped) {
  insert_each({"placed", "paid", "placed"});
  declare_queue("placed", "nothing");
  const Strings by_type = {"--exchange", "", "--routing-key", "{event_type}"};
  EXPECT_TRUE(exits(0, command(everything() + by_type + Strings{"--on-unroutable", "drop"}), {"2 confirmed"}));
  EXPECT_EQ(numbers(take_all("placed")), (Numbers{1, 3}));

  const Outcome stopped = command(everything() + by_type + Strings{"--timeout", "1s"});
  ASSERT_TRUE(exits(1, stopped, {id_of(2)}));
  declare_queue("paid", "nothing");
  EXPECT_TRUE(exits(0, command(resumption(stopped) + by_type)));
  EXPECT_EQ(numbers(take_all("paid")), Numbers{2});
}

TEST_P(Resend, AnInvalidEventIsNamedAtOnce) {
  insert_each({"placed", std::string(300, 'x')});
  EXPECT_TRUE(exits(1, command(everything() + Strings{"--timeout", "1h"}), {id_of(2), "resume with "}));
}

}  // namespace
}  // namespace outbox::test
