#include "publisher/broker/supervisor.h"

#include "tests/unit/events.h"

namespace outbox {
namespace {

class BrokerSupervision : public testing::Test {
 protected:
  using State = BrokerSupervisor::State;
  using Ending = ChannelEnd::Kind;

  Instant deadline() const {
    Wait wait;
    supervisor.watch(wait);
    return wait.deadline();
  }

  /// Waits out any back-off, and opens the channel on the first address that is asked for.
  BrokerSupervisor::Order open(const std::optional<Error>& missing_exchange = {}) {
    if (supervisor.state() == State::backing_off) now = std::max(now, deadline());
    const auto order = supervisor.next_order(now).value();
    supervisor.opened({"mq", order.first_address, missing_exchange}, now);
    return order;
  }

  void end(Ending kind) { supervisor.observe({.end = ChannelEnd{kind, "reason"}}, now); }

  Instant now{1h};
  BrokerSupervisor supervisor{30s, 1};
};

TEST_F(BrokerSupervision, StopsAtARefusedLoginUnlessOneHasWorked) {
  EXPECT_EQ(supervisor.stall_cause(), "connecting to RabbitMQ");
  EXPECT_THROW(BrokerSupervisor{1s}.failed_to_open({Fault::login, "refused"}, now), Error);
  open();
  end(Ending::connection_lost);
  ASSERT_TRUE(supervisor.next_order(deadline()));
  supervisor.failed_to_open({Fault::login, "refused"}, now);
  EXPECT_EQ(supervisor.state(), State::backing_off);
  EXPECT_EQ(supervisor.stall_cause(), "refused");
}

TEST_F(BrokerSupervision, MovesToTheNextNodeAndBacksOffFurtherUntilAConfirm) {
  for (std::size_t loss = 0; loss < 8; ++loss) {
    EXPECT_EQ(open().first_address, loss);
    end(Ending::connection_lost);
    EXPECT_FALSE(supervisor.connected());
    EXPECT_FALSE(supervisor.next_order(deadline() - 1ns));
  }
  EXPECT_GE(deadline() - now, 2500ms);
  EXPECT_LE(deadline() - now, 5s);
  open();
  EXPECT_EQ(supervisor.stall_cause(), "");
  supervisor.observe({.confirmed = true}, now);
  end(Ending::connection_lost);
  EXPECT_LE(deadline() - now, 100ms);
}

TEST_F(BrokerSupervision, DoesNotBackOffFurtherForEachHarmfulMessage) {
  for (int message = 0; message < 20; ++message) {
    open();
    end(Ending::connection_lost);
    open();
    end(Ending::message_harmful);
    EXPECT_LE(deadline() - now, 100ms);
  }
}

TEST_F(BrokerSupervision, DoublesTheConfirmTimeoutWhileItKeepsExpiring) {
  for (const auto timeout : {30s, 60s, 120s, 240s, 480s, 480s}) {
    EXPECT_EQ(open().confirm_timeout, timeout);
    end(Ending::unanswered);
  }
  open();
  supervisor.observe({.confirmed = true}, now);
  end(Ending::connection_lost);
  EXPECT_EQ(open().confirm_timeout, 30s);
}

TEST_F(BrokerSupervision, ARefusedMessageIsNoOutage) {
  open();
  end(Ending::message_refused);
  const auto order = supervisor.next_order(now).value();
  EXPECT_FALSE(order.same_connection);
  EXPECT_EQ(order.first_address, 0);
  EXPECT_TRUE(supervisor.connected());
  EXPECT_EQ(supervisor.stall_cause(), "");
}

TEST_F(BrokerSupervision, ReplacesAChannelThatNackedOnceItIsIdleAndUnblocked) {
  open();
  supervisor.observe({.has_nacked = true, .idle = true}, now);
  EXPECT_FALSE(supervisor.next_order(now)) << "not after every nack";
  now = deadline();
  supervisor.observe({.has_nacked = true}, now);
  EXPECT_FALSE(supervisor.next_order(now));
  supervisor.observe({.has_nacked = true, .idle = true, .alarm = "low on disk"}, now);
  EXPECT_FALSE(supervisor.next_order(now + 1h));
  EXPECT_THAT(supervisor.stall_cause(), HasSubstr("low on disk"));
  EXPECT_TRUE(supervisor.connected());
  supervisor.observe({.has_nacked = true, .idle = true}, now);
  EXPECT_EQ(supervisor.stall_cause(), "");
  EXPECT_TRUE(open().same_connection);
}

TEST_F(BrokerSupervision, AsksForAMissingExchangeUntilItExists) {
  EXPECT_TRUE(open(Error{Fault::config, "no exchange"}).ask_for_exchange);
  supervisor.observe({.idle = true}, now);
  EXPECT_THAT(supervisor.stall_cause(), HasSubstr("no exchange"));
  ASSERT_EQ(deadline(), now + 2s);
  supervisor.observe({}, now += 2s);
  EXPECT_EQ(deadline(), Instant::max()) << "a busy channel must not make the loop spin";
  supervisor.observe({.idle = true}, now);
  EXPECT_TRUE(open().ask_for_exchange);
  EXPECT_EQ(supervisor.stall_cause(), "");
  end(Ending::connection_lost);
  EXPECT_FALSE(open().ask_for_exchange);
}

}  // namespace
}  // namespace outbox
