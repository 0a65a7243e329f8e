#include "tests/support/checker.h"

#include "tests/support/fixture.h"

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
            "0 lost, 0 invented, 0 changed, 0 out of order, 3 duplicates");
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

}  // namespace
}  // namespace outbox::test
