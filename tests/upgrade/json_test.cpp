// Programs that read the release's JSON find each member again, with its type. Later versions may add members.
#include <algorithm>

#include "tests/support/json_items.h"
#include "tests/support/parking.h"
#include "tests/upgrade/versions.h"

namespace outbox::test {
namespace {

// The shape of an object, with `label` before each fact to tell it from others of its kind.
Facts labelled_shape(const std::string& label, const std::string& json) {
  const std::string prefix = label + ": ";
  Facts facts;
  for (const std::string& fact : json_shape(json)) facts.insert(prefix + fact);
  return facts;
}

class JsonMembers : public UpgradeTest {
 protected:
  Both<std::string> printed_by_both(const Strings& arguments) {
    return with_both([&] { return command(arguments).out; });
  }

  void expect_the_status_members() {
    const auto [released, current] = printed_by_both({"status", "--json"});
    EXPECT_TRUE(keeps_all({json_shape(released), json_shape(current)}));
    // The others move with the server's WAL.
    for (const std::string member :
         {"/slot", "/plugin", "/active", "/holder", "/wal_status", "/earliest_replay_lsn", "/earliest_replay_time"}) {
      EXPECT_EQ(json_at(current, member), json_at(released, member)) << member;
    }
  }

  void expect_the_findings(const Strings& flags = {}) {
    EXPECT_TRUE(keeps_all(with_both([&] {
      const std::string report = command(Strings{"check", "--json"} + flags).out;
      Facts facts = labelled_shape("ok is " + json_at(report, "/ok"), report);
      for (const std::string& finding : json_items(report, "/findings")) {
        if (json_at(finding, "/check") == "move_detection") continue;  // CHANGELOG.md says why
        facts.merge(labelled_shape(json_at(finding, "/check") + " is " + json_at(finding, "/status"), finding));
      }
      return facts;
    })));
  }
};
FOR_EACH_PLUGIN(JsonMembers);

TEST_P(JsonMembers, OfStatusAtRestAndWithARelay) {
  init();
  expect_the_status_members();
  insert();
  EXPECT_TRUE(keeps_all(with_both([&] {
    Process& relay = start();
    wait_until_confirmed();
    const std::string printed = command({"status", "--json"}).out;
    relay.stop();
    return json_shape(printed);
  })));
}

TEST_P(JsonMembers, OfStatusWithoutHistory) {
  init({"--history", "0"});
  expect_the_status_members();
}

TEST_P(JsonMembers, OfCheckWithEachKindOfFinding) {
  expect_the_findings();
  downgrade();
  init();
  expect_the_findings(kMark + kParkInvalid);
  expect_the_findings({"--exchange", "missing"});
  settings = {"--history", "0"};
  drop_slot(history_slot());
  expect_the_findings();
}

TEST_P(JsonMembers, OfParkedList) {
  init();
  const auto [none_released, none_current] = printed_by_both({"parked", "list", "--json"});
  EXPECT_EQ(json_shape(none_current), json_shape(none_released));

  // A row from `backfill` has no commit LSN.
  downgrade();
  insert_event(*this, 1, kForbiddenHeader);
  deliver(Strings{"backfill", "--all"} + kParkInvalid);
  insert_event(*this, 2, kForbiddenHeader);
  drain(kParkInvalid);
  const auto [released, current] = printed_by_both({"parked", "list", "--json"});
  EXPECT_EQ(json_items(released, "").size(), 2U);
  EXPECT_TRUE(keeps_all({json_shape(released), json_shape(current)}));
}

TEST_P(JsonMembers, OfLogLinesAtEachLevel) {
  init();
  bookmark();
  insert();
  const Strings as_json = {"run", "--drain", "--log-format", "json"};
  const auto facts = with_both([&] {
    rewind();
    const std::string log = command(as_json + Strings{"--exchange", "", "--on-unroutable", "drop"}).err +
                            command(as_json + Strings{"--no-such-flag"}).err;
    Facts shapes;
    for (const std::string& line : lines(log)) {
      shapes.merge(labelled_shape(json_at(line, "/level"), line));
      std::string time = json_at(line, "/time");
      std::ranges::replace_if(time, [](char letter) { return letter >= '0' && letter <= '9'; }, '0');
      shapes.insert("time like " + time);
    }
    return shapes;
  });
  for (const std::string level : {"info", "warning", "error"}) {
    EXPECT_TRUE(facts.released.contains(level + ": /message string")) << level;
  }
  EXPECT_TRUE(keeps_all(facts));
}

}  // namespace
}  // namespace outbox::test
