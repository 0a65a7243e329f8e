#include <rapidcheck.h>

#include <map>

#include "base/big_endian.h"
#include "publisher/amqp/confirms.h"
#include "publisher/amqp/frames.h"
#include "publisher/broker/address.h"
#include "tests/unit/events.h"

namespace outbox {
namespace {

using Verdicts = std::map<Ticket, Verdict>;

class Confirms : public testing::Test {
 protected:
  Confirms() {
    for (Ticket ticket = 11; ticket <= 14; ++ticket) tracker.published(ticket, {"x", "k", std::to_string(ticket)}, 0);
  }

  Verdicts verdicts() const {
    Verdicts result;
    for (const auto& outcome : outcomes) EXPECT_TRUE(result.emplace(outcome.ticket, outcome.verdict).second);
    return result;
  }

  ConfirmTracker tracker;
  std::vector<Outcome> outcomes;
};

TEST_F(Confirms, ACumulativeAckDoesNotOverwriteANackOrAReturn) {
  tracker.answered(2, false, false, outcomes);
  tracker.returned({"x", "k", "13"});
  tracker.answered(3, true, true, outcomes);
  EXPECT_EQ(verdicts(), (Verdicts{{11, Verdict::confirmed}, {12, Verdict::route_refused}, {13, Verdict::unroutable}}));
  EXPECT_EQ(tracker.oldest()->tag, 4);
}

TEST_F(Confirms, AReturnTaintsEveryLookalike) {
  tracker.published(15, {"x", "k", "11"}, 0);
  tracker.returned({"x", "k", "11"});
  tracker.answered(5, false, true, outcomes);
  tracker.answered(1, false, true, outcomes);
  EXPECT_EQ(verdicts(), (Verdicts{{11, Verdict::unroutable}, {15, Verdict::unroutable}}));
}

TEST_F(Confirms, ATagThatWasNeverUsedConfirmsNothing) {
  tracker.answered(5, true, true, outcomes);
  EXPECT_EQ(tracker.outstanding(), 4);
}

TEST_F(Confirms, AbandoningNamesTheOldest) {
  tracker.answered(1, false, true, outcomes);
  tracker.answered(3, false, true, outcomes);
  tracker.abandon(Verdict::unanswered, "why", Verdict::unknown, outcomes);
  EXPECT_EQ(
      verdicts(),
      (Verdicts{
          {11, Verdict::confirmed}, {12, Verdict::unanswered}, {13, Verdict::confirmed}, {14, Verdict::unknown}}));
}

TEST(ConfirmTracker, GivesEachPublishTheFirstAnswerThatCoversIt) {
  EXPECT_TRUE(rc::check([](const std::vector<std::tuple<std::uint8_t, bool, bool>>& answers) {
    constexpr Ticket kCount = 64;
    ConfirmTracker tracker;
    for (Ticket ticket = 1; ticket <= kCount; ++ticket) tracker.published(ticket, {}, 0);
    Verdicts expected;
    std::vector<Outcome> outcomes;
    for (const auto& [number, multiple, accepted] : answers) {
      const Ticket tag = number % kCount + 1;
      tracker.answered(tag, multiple, accepted, outcomes);
      for (Ticket each = multiple ? 1 : tag; each <= tag; ++each)
        expected.emplace(each, accepted ? Verdict::confirmed : Verdict::route_refused);
    }
    RC_ASSERT(outcomes.size() == expected.size() && tracker.outstanding() == kCount - expected.size());
    for (const auto& outcome : outcomes) RC_ASSERT(expected.at(outcome.ticket) == outcome.verdict);
  }));
}

TEST(Frames, SplitABodyAtTheFrameSize) {
  const std::string body(2 * 4088 + 1, 'x');
  std::string out;
  FrameEncoder{{4096}, {10'000}}.append_publish({.body = body}, out);
  std::vector<std::size_t> body_sizes;
  for (FrameReader in{out}; !in.rest().empty();) {
    const bool is_body = in.bytes(3).front() == 3;
    const auto content = in.bytes(in.integer<std::uint32_t>());
    if (is_body) body_sizes.push_back(content.size());
    EXPECT_EQ(in.letter(), '\xCE');
  }
  EXPECT_THAT(body_sizes, ElementsAre(4088, 4088, 1));
}

TEST(Frames, RefuseWhatDoesNotFitBeforeWritingAByte) {
  const std::string over(256, 'x');
  const std::vector<std::pair<Message, std::string>> cases{
      {{.route = {over, ""}}, "exchange has 256"},
      {{.route = {"", over}}, "routing key has 256"},
      {{.id = over}, "message_id has 256"},
      {{.type = over}, "type has 256"},
      {{.content_type = over}, "content_type has 256"},
      {{.correlation_id = over}, "correlation_id has 256"},
      {{.reply_to = over}, "reply_to has 256"},
      {{.headers = {{"outer", {HeaderTable{{over}}}}}}, "header name has 256"},
      {{.headers = {{"big", {std::string(4096, 'x')}}}}, "frame size"},
      {{.body = over}, "--max-message-size"}};
  FrameEncoder encoder{{4096}, {255}};
  std::string out;
  for (const auto& each : cases) {
    EXPECT_THAT(failure_of<InvalidEvent>([&] { encoder.append_publish(each.first, out); }), HasSubstr(each.second));
  }
  EXPECT_EQ(out, "");
  encoder.append_publish({.id = over.substr(1), .body = std::string_view{over}.substr(1)}, out);
  EXPECT_GT(out.size(), 510);
}

TEST(BrokerAddress, ReadsUrlsAsPeopleWriteThem) {
  EXPECT_EQ(BrokerAddress::parse("amqp://mq/").vhost, "/");
  EXPECT_EQ(BrokerAddress::parse("amqp://mq/%2F").vhost, "/");
  const auto address = BrokerAddress::parse("AMQPS://me:p@ss/w#rd?%C3%A9@[::1]/shop\n");
  EXPECT_EQ(address.password, "p@ss/w#rd?é");
  EXPECT_EQ(address.str(), "amqps://[::1]:5671/shop");
}

TEST(BrokerAddress, TakesRabbitMqsOwnParameters) {
  const auto address = BrokerAddress::parse(
      "amqps://mq/shop?heartbeat=30&connection_timeout=10000&channel_max=2047&frame_max=16384&verify=verify_peer&"
      "server_name_indication=mq&cacertfile=%2Fca.pem&certfile=/me.pem&keyfile=/me.key&auth_mechanism=EXTERNAL&");
  EXPECT_EQ(address.vhost, "shop");
  EXPECT_EQ(address.options.connection_timeout, 10s);
  EXPECT_EQ(address.options.frame_size, Bytes{16384});
  EXPECT_EQ(address.options.login, BrokerAddress::Login::certificate);
  const auto config = BrokerConfig{.ca_file = "other"}.at(address);
  EXPECT_EQ(config.heartbeat, 30s);
  EXPECT_EQ(config.ca_file + config.cert_file + config.key_file, "/ca.pem/me.pem/me.key");
  EXPECT_EQ(BrokerConfig{}.at(BrokerAddress::parse("amqp://mq?heartbeat=0")).heartbeat, BrokerConfig{}.heartbeat);
}

TEST(BrokerAddress, NamesAParameterThatIsNotServed) {
  for (const std::string parameter :
       {"locale=secret", "verify=verify_none", "auth_mechanism=amqplain", "password=secret",
        "server_name_indication=other", "cacertfile=secret", "heartbeat=-1", "depth"}) {
    EXPECT_THAT(failure_of([&] { std::ignore = BrokerAddress::parse("amqp://mq?" + parameter); }),
                AllOf(HasSubstr(parameter.substr(0, parameter.find('=')) + '"'), Not(HasSubstr("secret"))));
  }
}

TEST(BrokerAddress, RefusalsRepeatNothing) {
  for (const auto* url : {"me:secret@mq", "http://me:secret@mq", "amqp://me:secret%@mq", "amqp://me:secret",
                          "amqp://me:secret@mq:0", "amqp://me:secret@mq?heartbeat=secret", "amqp://me:secret@a,b"}) {
    EXPECT_THAT(failure_of([&] { std::ignore = BrokerAddress::parse(url); }),
                AllOf(HasSubstr("the URL"), Not(HasSubstr("secret"))))
        << url;
  }
}

}  // namespace
}  // namespace outbox
