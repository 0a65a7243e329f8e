#include "cdc/source/slot_supervisor.h"

#include "tests/unit/events.h"

namespace outbox {
namespace {

class SlotSupervision : public testing::Test {
 protected:
  using State = SlotSupervisor::State;
  using Task = SlotSupervisor::Task;

  Instant deadline() const {
    Wait wait;
    supervisor.watch(wait);
    return wait.deadline();
  }

  /// Goes to the time that the supervisor asked for, and not a moment earlier.
  std::optional<Task> await_task() {
    if (deadline() > now) {
      EXPECT_EQ(supervisor.next_task(deadline() - 1ns), std::nullopt);
      now = deadline();
    }
    return supervisor.next_task(now);
  }

  void succeed_in(Task task) {
    EXPECT_EQ(await_task(), task);
    supervisor.task_succeeded(now);
  }

  /// Gives the delay before the next attempt.
  Clock::duration fail_with(Fault fault) {
    supervisor.failed({fault, "cause", "remedy"}, now);
    return deadline() - now;
  }

  Instant now{1h};
  SlotSupervisor supervisor{{.jitter_seed = 1}};
};

TEST_F(SlotSupervision, ChecksAtOnceAndThenAtIntervalsWithAPingInEverySixth) {
  EXPECT_EQ(supervisor.stall_cause(), "connecting to PostgreSQL");
  const auto began = now;
  succeed_in(Task::open);
  EXPECT_EQ(supervisor.source_state(), SourceState::streaming);
  EXPECT_EQ(supervisor.stall_cause(), "");
  for (int check = 0; check < 5; ++check) succeed_in(Task::check);
  succeed_in(Task::check_and_ping);
  EXPECT_EQ(now - began, 25s);
}

TEST_F(SlotSupervision, AStreamThatEndsTwiceAtOnePlaceIsStalledUntilItGetsFurtherOrLasts) {
  const auto reopen_after_loss_at = [&](std::uint64_t place) {
    supervisor.observe_position(Lsn{place}, now);
    fail_with(Fault::temporary);
    succeed_in(Task::open);
    supervisor.observe_position(Lsn{place}, now);
    return supervisor.stall_cause();
  };
  succeed_in(Task::open);
  EXPECT_EQ(reopen_after_loss_at(1), "");
  EXPECT_EQ(reopen_after_loss_at(2), "");
  EXPECT_EQ(reopen_after_loss_at(2), "the slot's last two connections ended at one place: cause");
  supervisor.observe_position(Lsn{3}, now);
  EXPECT_EQ(supervisor.stall_cause(), "");
  EXPECT_EQ(reopen_after_loss_at(3), "");
  EXPECT_NE(reopen_after_loss_at(3), "");
  supervisor.observe_position(Lsn{3}, now + 11s);
  EXPECT_EQ(supervisor.stall_cause(), "");
}

TEST_F(SlotSupervision, HandsOutOneTaskAtATimeAndSleepsUntilItEnds) {
  for (const auto task : {Task::open, Task::check}) {
    EXPECT_EQ(await_task(), task);
    EXPECT_EQ(supervisor.next_task(now + 1h), std::nullopt);
    EXPECT_EQ(deadline(), Instant::max());
    supervisor.task_succeeded(now);
  }
}

TEST_F(SlotSupervision, StandsByAtASteadyPaceAlsoWhileItLooks) {
  for (int look = 0; look < 10; ++look) {
    EXPECT_EQ(await_task(), Task::open);
    EXPECT_EQ(supervisor.source_state(), look == 0 ? SourceState::connecting : SourceState::standby);
    EXPECT_EQ(fail_with(Fault::busy), 1s);
  }
  EXPECT_EQ(supervisor.stall_cause(), "waiting as a standby: cause");
  succeed_in(Task::open);
  EXPECT_EQ(supervisor.source_state(), SourceState::streaming);
}

TEST_F(SlotSupervision, StopsAtARefusedLoginUnlessOneHasWorked) {
  ASSERT_EQ(await_task(), Task::open);
  auto fresh = supervisor;
  EXPECT_THROW(fresh.failed({Fault::login, "cause"}, now), Error);
  EXPECT_EQ(fresh.state(), State::closed);

  fail_with(Fault::busy);
  ASSERT_EQ(await_task(), Task::open);
  fail_with(Fault::login);
  EXPECT_EQ(supervisor.state(), State::backing_off);
  EXPECT_EQ(supervisor.stall_cause(), "cause; remedy");
}

TEST_F(SlotSupervision, BacksOffFurtherUntilAStreamHasLasted) {
  Clock::duration delay{};
  for (int loss = 0; loss < 8; ++loss) {
    succeed_in(Task::open);
    delay = fail_with(Fault::temporary);
  }
  EXPECT_GE(delay, 2s);
  EXPECT_LE(delay, 4s);
  EXPECT_EQ(supervisor.stall_cause(), "cause; reconnecting");
  succeed_in(Task::open);
  now += 11s;
  EXPECT_LE(fail_with(Fault::temporary), 100ms);
}

TEST_F(SlotSupervision, ReopensAReplayOnlyToLearnANewType) {
  supervisor = SlotSupervisor{{.after_loss = Phase::cannot_resume}};
  ASSERT_EQ(await_task(), Task::open);
  fail_with(Fault::temporary);  // nothing is lost before it has begun
  succeed_in(Task::open);
  fail_with(Fault::outdated);
  succeed_in(Task::open);
  EXPECT_THROW(fail_with(Fault::temporary), Error);
}

TEST_F(SlotSupervision, HastensACheckButNeverCountsOneThatBeganEarlier) {
  succeed_in(Task::open);
  ASSERT_EQ(await_task(), Task::check);
  supervisor.hasten_check();
  supervisor.task_succeeded(now);
  EXPECT_LE(deadline(), now);
  succeed_in(Task::check);
  EXPECT_EQ(deadline(), now + 5s);
}

TEST_F(SlotSupervision, WaitsForASilentSender) {
  succeed_in(Task::open);
  supervisor.observe_silence(true);
  EXPECT_THAT(supervisor.stall_cause(), HasSubstr("silent"));
  EXPECT_EQ(supervisor.state(), State::streaming);
  supervisor.observe_silence(false);
  EXPECT_EQ(supervisor.stall_cause(), "");
}

TEST_F(SlotSupervision, SaysGoodbyeAfterTheRunningCheckAndReleasesOnlyOnceConfirmed) {
  succeed_in(Task::open);
  ASSERT_EQ(await_task(), Task::check);
  supervisor.say_goodbye(now + 2s);
  auto unsent = supervisor;
  unsent.task_succeeded(now);
  EXPECT_TRUE(unsent.awaits_final_position());
  EXPECT_EQ(unsent.next_task(now), std::nullopt);
  supervisor.final_position_sent();
  for (const auto task : {Task::confirm, Task::release}) {
    EXPECT_EQ(supervisor.next_task(now), std::nullopt);
    EXPECT_EQ(deadline(), now + 2s);
    supervisor.task_succeeded(now);
    EXPECT_EQ(supervisor.next_task(now), task);
  }
  supervisor.task_succeeded(now);
  EXPECT_EQ(supervisor.state(), State::closed);
}

TEST_F(SlotSupervision, EndsEveryStepOfTheGoodbyeAtTheDeadlineOrAFailureButNeverHidesAGap) {
  succeed_in(Task::open);
  ASSERT_EQ(await_task(), Task::check);
  supervisor.say_goodbye(now + 2s);
  supervisor.final_position_sent();
  for (const auto step : {State::last_check, State::confirming, State::releasing}) {
    ASSERT_EQ(supervisor.state(), step);
    auto late = supervisor;
    late.say_goodbye(now + 1h);  // it is called on every turn, and the first deadline stands
    EXPECT_EQ(late.next_task(now + 2s), std::nullopt);
    EXPECT_EQ(late.state(), State::closed);
    auto cut = supervisor;
    cut.failed({Fault::temporary, "cut"}, now);
    EXPECT_EQ(cut.state(), State::closed);
    EXPECT_THROW(SlotSupervisor{supervisor}.failed({Fault::gap, "gap"}, now), Error);
    supervisor.task_succeeded(now);
    std::ignore = supervisor.next_task(now);
  }
}

TEST_F(SlotSupervision, HasNoGoodbyeToSayWithoutAStream) {
  ASSERT_EQ(await_task(), Task::open);
  supervisor.say_goodbye(now + 2s);
  EXPECT_EQ(supervisor.state(), State::closed);
}

TEST(Reactions, FollowFromTheFaultAndHowFarTheRelayHadGot) {
  using enum Reaction;
  const auto by_phase = [](Fault fault) {
    return std::vector{reaction_to(fault, Phase::never_connected), reaction_to(fault, Phase::has_connected),
                       reaction_to(fault, Phase::cannot_resume)};
  };
  EXPECT_THAT(by_phase(Fault::temporary), ElementsAre(retry, retry, stop));
  EXPECT_THAT(by_phase(Fault::outdated), ElementsAre(retry, retry, retry));
  EXPECT_THAT(by_phase(Fault::busy), ElementsAre(stand_by, stand_by, stop));
  EXPECT_THAT(by_phase(Fault::login), ElementsAre(stop, retry, stop));
  EXPECT_THAT(by_phase(Fault::config), ElementsAre(stop, stop, stop));
  EXPECT_THAT(by_phase(Fault::gap), ElementsAre(stop, stop, stop));
}

}  // namespace
}  // namespace outbox
