#include "tests/support/checker.h"

#include "tests/support/fixture.h"
#include "tests/support/parking.h"

namespace outbox::test {
namespace {

// Events a and b of one key and c of another are committed, r is rolled back, and u and v are in doubt.
Observations observe(const std::string& received) {
  const auto event = [](const std::string& id, const std::string& key) { return Event{id, key, "body of " + id}; };
  Observations observations{.transactions = {{Ending::kCommitted, {event("a", "1"), event("b", "1")}},
                                             {Ending::kRolledBack, {event("r", "1")}},
                                             {Ending::kUnknown, {event("u", "1"), event("v", "1")}},
                                             {Ending::kCommitted, {event("c", "2")}}},
                            .faults = 1};
  for (const char id : received) observations.receipts.push_back({{id}, std::string("body of ") + id});
  return observations;
}

std::string failures(const std::string& received, Order order = Order::kAll) {
  return judge(observe(received), order).failures();
}

TEST(Verdicts, PassAndCountDuplicates) {
  const Verdict verdict = judge(observe("abacbc"));
  EXPECT_EQ(verdict.failures(), "");
  EXPECT_EQ(verdict.summary(),
            "1 faults; events: 3 committed, 1 rolled back, 2 unknown; "
            "0 lost, 0 invented, 0 changed, 0 out of order, 3 duplicates, 0 repeated late across 0 horizons; 0 "
            "replayed, 0 parked");
}

TEST(Verdicts, FailALostEvent) { EXPECT_EQ(failures("ac"), "1 lost, first b\n"); }

TEST(Verdicts, FailAnInventedOrRolledBackEvent) {
  EXPECT_EQ(failures("abxc"), "1 invented, first x\n");
  EXPECT_EQ(failures("abrc"), "1 invented, first r\n");
}

TEST(Verdicts, AllowAllOrNoneOfATransactionInDoubt) {
  EXPECT_EQ(failures("abc"), "");
  EXPECT_EQ(failures("abuvc"), "");
  EXPECT_EQ(failures("abuc"), "1 lost, first v\n");
}

TEST(Verdicts, FailAChangedBodyEvenInADuplicate) {
  for (const std::size_t receipt : {0U, 3U}) {
    Observations observations = observe("abca");
    observations.receipts[receipt].body += ' ';
    EXPECT_EQ(judge(observations).failures(), "1 changed, first a\n");
  }
}

TEST(Verdicts, FailFirstDeliveriesOutOfOrder) {
  EXPECT_EQ(failures("bac"), "1 out of order, first a\n");
  EXPECT_EQ(failures("cabc"), "2 out of order, first a\n");
  EXPECT_EQ(failures("cab", Order::kWithinKey), "");
  EXPECT_EQ(failures("cba", Order::kWithinKey), "1 out of order, first a\n");
  EXPECT_EQ(failures("cba", Order::kNone), "");
}

TEST(Verdicts, FailARunWithNoTrafficOrNoFault) {
  EXPECT_EQ(judge({.faults = 1}).failures(), "no traffic\n");
  Observations calm = observe("abc");
  calm.faults = 0;
  EXPECT_EQ(judge(calm).failures(), "no fault\n");
}

Verdict judge_across(const std::string& received, const std::vector<Horizon>& horizons) {
  Observations observations = observe(received);
  observations.horizons = horizons;
  return judge(observations);
}

TEST(Verdicts, FailARepeatOfWhatArrivedBeforeAHorizon) {
  EXPECT_EQ(judge_across("abca", {{1, 3}}).failures(), "1 repeated late, first a\n");
  EXPECT_EQ(judge_across("abcb", {{1, 3}}).failures(), "");
  EXPECT_EQ(judge_across("abac", {{1, 3}}).failures(), "");
}

TEST(Verdicts, HoldARepeatToEveryEarlierHorizonAndNoLaterOne) {
  const Verdict verdict = judge_across("abbacabc", {{1, 2}, {2, 5}});
  EXPECT_EQ(verdict.repeated_late, (Strings{"a", "a", "b"}));
  EXPECT_EQ(verdict.horizons, 2U);
}

TEST(Verdicts, LetOnlyAReplayCrossAHorizon) {
  Observations observations = observe("abcab");
  observations.horizons = {{3, 3}};
  observations.receipts[3].replayed = true;
  const Verdict verdict = judge(observations);
  EXPECT_EQ(verdict.repeated_late, Strings{"b"});
  EXPECT_EQ(verdict.replayed, 1U);
}

// As observe(), but b and v are invalid.
Observations observe_parking(const std::string& received, const Strings& parked) {
  Observations observations = observe(received);
  observations.transactions[0].events[1].invalid = true;
  observations.transactions[2].events[1].invalid = true;
  observations.parked = parked;
  return observations;
}

TEST(Verdicts, RequireAnInvalidEventToBeParkedOnceAndNotDelivered) {
  EXPECT_EQ(judge(observe_parking("ac", {"b"})).failures(), "");
  EXPECT_EQ(judge(observe_parking("ac", {})).failures(), "1 lost, first b\n");
  EXPECT_EQ(judge(observe_parking("abc", {"b"})).failures(), "1 invented, first b\n");
  for (const std::string extra : {"b", "a", "r"}) {
    EXPECT_EQ(judge(observe_parking("ac", {"b", extra})).failures(), "1 wrongly parked, first " + extra + "\n");
  }
}

TEST(Verdicts, RequireAKeyToWaitUntilItsInvalidEventIsDiscarded) {
  Observations observations = observe_parking("ac", {"b"});
  for (Event& event : observations.transactions[0].events) event.key = "one";
  for (Transaction& transaction : observations.transactions) transaction.events.back().key = "one";
  observations.receipts.insert(observations.receipts.begin() + 1, {.id = "b", .discards = true});
  EXPECT_EQ(judge(observations).failures(), "");
  std::swap(observations.receipts[1], observations.receipts[2]);
  EXPECT_EQ(judge(observations).failures(), "1 out of order, first b\n");
}

TEST(Verdicts, CountAParkedEventAsPartOfATransactionInDoubt) {
  EXPECT_EQ(judge(observe_parking("auc", {"b", "v"})).failures(), "");
  EXPECT_EQ(judge(observe_parking("ac", {"b", "v"})).failures(), "1 lost, first u\n");
  EXPECT_EQ(judge(observe_parking("auc", {"b"})).failures(), "1 lost, first v\n");
}

TEST(Verdicts, RequireCleanUpOfDeliveredRowsOnly) {
  Observations observations = observe_parking("ac", {"b"});
  observations.uncleaned = Strings{"b"};
  EXPECT_EQ(judge(observations).failures(), "");
  observations.uncleaned = Strings{};
  EXPECT_EQ(judge(observations).failures(), "1 wrongly cleaned up, first b\n");
  observations.uncleaned = Strings{"b", "c"};
  EXPECT_EQ(judge(observations).failures(), "1 not cleaned up, first c\n");
  observations.receipts[1].replayed = true;
  EXPECT_EQ(judge(observations).failures(), "");
}

class LiveChecker : public SandboxTest {};

TEST_F(LiveChecker, FindsOnlyTheLackOfAFaultInACalmRun) {
  init();
  start();
  Checker checker(*this, {.writers = 4, .pause = 0ms});
  checker.wait_for_commits(500);
  const Verdict verdict = checker.finish();
  EXPECT_EQ(verdict.failures(), "no fault\n");
  EXPECT_EQ(verdict.committed, sql.number("SELECT count(*) FROM outbox"));
  EXPECT_GT(verdict.rolled_back, 0U);
  EXPECT_EQ(verdict.duplicates, 0U);
}

TEST_F(LiveChecker, SeesWhatWasTakenFromOrAddedToTheQueue) {
  init();
  start();
  Checker checker(*this);
  checker.wait_for_commits();
  const std::string stolen = take(1).front().id();
  insert(2);
  checker.ignore(id_of(1));
  const Verdict verdict = checker.finish();
  EXPECT_EQ(verdict.lost, Strings{stolen});
  EXPECT_EQ(verdict.invented, Strings{id_of(2)});
}

TEST_F(LiveChecker, SeesARepeatAcrossAHorizon) {
  init();
  start();
  Checker checker(*this);
  checker.wait_for_commits();
  checker.stop_writing();
  wait_until_confirmed();
  const auto send_again = [&](const std::string& id) {
    broker.api("POST", "exchanges/" + name + "/outbox/publish",
               R"({"payload": "", "payload_encoding": "string", "routing_key": "", "properties": {"message_id": ")" +
                   id + "\"}}");
  };
  const Strings ids = sql("SELECT id FROM outbox LIMIT 2");
  checker.draw_horizon([&] { send_again(ids.at(0)); });
  send_again(ids.at(1));
  const Verdict verdict = checker.verdict();
  EXPECT_EQ(verdict.duplicates, 2U);
  EXPECT_EQ(verdict.repeated_late, Strings{ids.at(1)});
}

TEST_F(LiveChecker, SeesWhatWasParkedAndWhatWasNotCleanedUp) {
  init();
  start(kParkInvalid);
  Checker checker(*this, {.invalid_one_in = 3, .uncleaned = "true"});
  checker.wait_for_commits(100);
  const Verdict verdict = checker.finish();
  EXPECT_EQ(verdict.lost, Strings{});
  EXPECT_GT(verdict.parked, 0U);
  EXPECT_EQ(verdict.not_cleaned.size(), verdict.committed - verdict.parked);
}

}  // namespace
}  // namespace outbox::test
