#include <cmath>
#include <filesystem>
#include <set>

#include "tests/support/fixture.h"
#include "tests/support/monitor.h"
#include "tests/support/parking.h"
#include "tests/support/proxy.h"
#include "tests/support/recipient.h"

namespace outbox::test {
namespace {

constexpr double kMegabyte = 1e6;

// Whatever follows "outbox_relay_" in a text, as far as a metric's name could go.
std::set<std::string> metric_names(const std::string& text) {
  const std::string prefix = "outbox_relay_";
  std::set<std::string> names;
  for (auto at = text.find(prefix); at != std::string::npos; at = text.find(prefix, at)) {
    at += prefix.size();
    names.insert(text.substr(at, text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_", at) - at));
  }
  names.erase("");
  return names;
}

class Metrics : public SandboxTest {
 protected:
  using SandboxTest::SandboxTest;

  // The text of /metrics once every metric is in it.
  std::string whole_exposition() {
    monitor_.wait_for_more_than("parked_messages", -1);
    return monitor_.get("/metrics").body;
  }

  Monitor monitor_;
};

TEST_F(Metrics, CountDeliveriesAndTimeThemFromTheCommit) {
  init();
  const auto began = Clock::now();
  insert(7);
  const auto committed = Clock::now();
  const std::string version = after_last(" ", command({"--version"}).out);
  const std::chrono::duration<double> shortest = Clock::now() - committed;
  start(monitor_.flags());
  monitor_.wait_for("confirmed_total", 7);
  const std::chrono::duration<double> longest = Clock::now() - began;
  monitor_.wait_for("oldest_unsettled_age_seconds", 0);

  const Monitor::Samples samples = monitor_.samples();
  for (const char* sample :
       {"published_total", "commit_to_confirm_seconds_count", R"(commit_to_confirm_seconds_bucket{le="+Inf"})"}) {
    EXPECT_EQ(samples.at(sample), 7) << sample;
  }
  for (const char* sample :
       {"nacked_total", "returned_total", "parked_total", "dropped_total", "spans_dropped_total", "in_flight_messages",
        R"(reconnects_total{server="postgres"})", R"(reconnects_total{server="rabbitmq"})"}) {
    EXPECT_EQ(samples.at(sample), 0) << sample;
  }
  EXPECT_GT(samples.at("commit_to_confirm_seconds_sum"), 7 * shortest.count());
  EXPECT_LT(samples.at("commit_to_confirm_seconds_sum"), 7 * longest.count());
  EXPECT_EQ(samples.at("build_info{version=\"" + version + "\"}"), 1);
}

TEST_F(Metrics, CountNacksAndTheirRetries) {
  init();
  declare_queue("full", "#", R"({"x-max-length": 1, "x-overflow": "reject-publish"})");
  insert(2);
  start(monitor_.flags());
  monitor_.wait_for_more_than("nacked_total", 1);
  take(1, "full");
  monitor_.wait_for("confirmed_total", 2);
  EXPECT_EQ(monitor_["published_total"], 2 + monitor_["nacked_total"]);
  EXPECT_EQ(monitor_["returned_total"], 0);
}

TEST_F(Metrics, CountDroppedAndParkedMessagesWithoutQuotingThem) {
  init_for_placed_only(*this);
  start(monitor_.flags() + kParkInvalid + Strings{"--on-unroutable", "drop"});
  insert(2, "telltale");
  const std::string id = insert_event(*this, 3, {{"headers", R"('{"CC": "telltale"}')"}});
  insert_event(*this, 4, {{"aggregate_id", "'telltale'"}});
  monitor_.wait_for("dropped_total", 2);
  monitor_.wait_for("confirmed_total", 1);
  monitor_.wait_for("parked_total", 1);
  monitor_.wait_for("parked_messages", 1);
  EXPECT_GE(monitor_["returned_total"], 2);
  EXPECT_EQ(monitor_["commit_to_confirm_seconds_count"], 1);

  const std::string text = whole_exposition();
  EXPECT_TRUE(mentions(text, {"outbox_relay_dropped_total"}));
  for (const std::string& from_a_row : Strings{"telltale", "\"order", "placed", id}) {
    EXPECT_FALSE(mentions(text, {from_a_row}));
  }
  const TempDir dir;
  EXPECT_TRUE(exits(0, Process({"sh", "-c", "promtool check metrics <$0", dir.write("metrics", text)}).wait()));

  ASSERT_TRUE(exits(0, command({"parked", "discard", id})));
  monitor_.wait_for("parked_messages", 0);
  EXPECT_EQ(monitor_["parked_total"], 1);
}

TEST_F(Metrics, NeedNoGrant) {
  init();
  postgres_url = postgres.url(name, {.login = create_role("LOGIN REPLICATION")});
  start(monitor_.flags());
  monitor_.wait_for_more_than("lag_bytes", -1);
  monitor_.wait_for("parked_messages", 0);
  EXPECT_TRUE(std::isinf(monitor_["safe_wal_bytes"]));
}

TEST_F(Metrics, AreTheOnesThatTheManualAndTheDeploymentFilesName) {
  std::set<std::string> served;
  for (const std::string kind : {"exchange", "http", "stream"}) {
    const auto recipient = make_recipient(kind, *this);
    init();
    Process& relay = start(monitor_.flags());
    served.merge(metric_names(whole_exposition()));
    relay.stop();
  }
  const std::string manual = OUTBOX_SOURCE_DIR "/docs/monitoring.md";
  EXPECT_EQ(metric_names(read_file(manual)), served);

  for (const auto& file : std::filesystem::recursive_directory_iterator(OUTBOX_SOURCE_DIR "/deploy")) {
    if (!file.is_regular_file()) continue;
    for (const std::string& metric : metric_names(read_file(file.path()))) {
      EXPECT_TRUE(served.contains(metric)) << metric << " in " << file;
    }
  }
  for (const std::string file : {"prometheus/alerts.yml", "grafana/dashboard.json"}) {
    EXPECT_FALSE(metric_names(read_file(OUTBOX_SOURCE_DIR "/deploy/" + file)).empty()) << file;
  }
}

// Other tests' WAL would move the figures of a shared server.
class WalMetrics : public Metrics {
 protected:
  WalMetrics() : Metrics({.postgres = Tenancy::kPrivate}) {}
};

TEST_F(WalMetrics, GrowWhileConfirmsAreMissingAndShrinkAfterwards) {
  sql("ALTER SYSTEM SET max_slot_wal_keep_size = '2GB'");
  sql("SELECT pg_reload_conf()");
  init();
  Proxy proxy(broker.port());
  amqp_url = broker.url(name, {.port = proxy.port()});
  start(monitor_.flags());
  monitor_.wait_for_less_than("lag_bytes", kMegabyte);
  const double safe = monitor_["safe_wal_bytes"];
  EXPECT_NEAR(safe, 2147 * kMegabyte, 40 * kMegabyte);

  proxy.freeze();
  insert(3);
  monitor_.wait_for("in_flight_messages", 3);
  const double age = monitor_["oldest_unsettled_age_seconds"];
  EXPECT_GT(age, 0);
  write_wal(5);
  monitor_.wait_for_more_than("oldest_unsettled_age_seconds", age);
  monitor_.wait_for_more_than("lag_bytes", 5 * kMegabyte);
  monitor_.wait_for_more_than("retained_wal_bytes", 5 * kMegabyte);
  monitor_.wait_for_less_than("safe_wal_bytes", safe - 4 * kMegabyte);

  proxy.thaw();
  monitor_.wait_for("in_flight_messages", 0);
  monitor_.wait_for("oldest_unsettled_age_seconds", 0);
  monitor_.wait_for_less_than("lag_bytes", kMegabyte);
  wait_until("the live slot lets its WAL go", [&] {
    sql("CHECKPOINT");
    return monitor_["retained_wal_bytes"] < kMegabyte;
  });
  EXPECT_GT(monitor_["history_retained_wal_bytes"], 5 * kMegabyte);
}

}  // namespace
}  // namespace outbox::test
