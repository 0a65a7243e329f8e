// Dashboards, alerts and probes that were written for the release go on working. Later versions may add metrics.
#include "tests/support/monitor.h"
#include "tests/support/parking.h"
#include "tests/upgrade/versions.h"

namespace outbox::test {
namespace {

// The type of each metric, and each series with its labels, which for a histogram include the buckets' bounds.
Facts metrics_of(const Monitor& monitor) {
  Facts facts;
  for (const std::string& line : lines(monitor.get("/metrics").body)) {
    if (line.starts_with("# TYPE")) facts.insert(line);
    if (line.starts_with('#')) continue;
    std::string series = without_place(line.substr(0, line.rfind(' ')));
    if (series.starts_with("outbox_relay_info{slot="))
      series.erase(series.find('{') + 1, series.find(',') - series.find('{'));
    const std::string version = "version=\"";
    if (const auto label = series.find(version); label != std::string::npos) {
      const auto value = label + version.size();
      series.erase(value, series.find('"', value) - value);
    }
    facts.insert(series);
  }
  return facts;
}

bool listens(const Monitor& monitor) {
  try {
    monitor.get("/healthz");
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

class Monitoring : public UpgradeTest {
 protected:
  // What a relay with those flags serves once it is in `state`, and /readyz has come to answer `readiness`.
  Facts served_in(const std::string& state, int readiness, const Strings& flags) {
    const Monitor monitor;
    Process& relay = spawn(Strings{"run"} + monitor.flags() + flags);
    wait_until("the relay listens", [&] { return listens(monitor); });
    monitor.wait_for_state(state);
    monitor.wait_for_readiness(readiness);
    Facts facts;
    for (const std::string route : {"/healthz", "/readyz", "/metrics", "/other"}) {
      facts.insert(route + " answers " + std::to_string(monitor.get(route).status));
    }
    facts.insert("/healthz says " + monitor.get("/healthz").body);
    // A probe from one version may well ask a relay of the other.
    for (const std::string& prober : {released_binary(), relay_binary()}) {
      EXPECT_TRUE(exits(0, Process({prober, "healthcheck", "--listen", monitor.address(), "--postgres", postgres_url,
                                    "--amqp", amqp_url})
                               .wait()));
    }
    facts.insert("a stop exits " + std::to_string(relay.stop().status));
    return facts;
  }
};
FOR_EACH_PLUGIN(Monitoring);

TEST_P(Monitoring, MetricsKeepTheirNamesTypesLabelsAndBuckets) {
  init();
  bookmark();
  insert(3);
  EXPECT_TRUE(keeps_all(with_both([&] {
    rewind();
    const Monitor monitor;
    Process& relay = start(monitor.flags());
    monitor.wait_for("confirmed_total", 3);
    monitor.wait_for("commit_to_confirm_seconds_count", 3);
    // These come with the first periodic check.
    monitor.wait_for("parked_messages", 0);
    monitor.wait_for_more_than("history_retained_wal_bytes", 0);
    Facts facts = metrics_of(monitor);
    EXPECT_TRUE(exits(0, relay.stop()));
    return facts;
  })));
}

TEST_P(Monitoring, ProbesAnswerAlikeInEachState) {
  init();
  const auto expect_alike = [this](const std::string& state, int readiness, const Strings& flags = {}) {
    EXPECT_TRUE(keeps_all(with_both([&] { return served_in(state, readiness, flags); }))) << state;
  };
  expect_alike("streaming", 200);
  expect_alike("failed", 503, {"--on-fatal", "wait", "--routing-key", "{no_such_column}"});
  insert_event(*this, 1, kForbiddenHeader);
  expect_alike("holding", 503, kHoldInvalid);
  EXPECT_TRUE(keeps_all(with_both([&] {
    Process& active = start();
    Facts facts = served_in("standby", 200, {});
    active.stop();
    return facts;
  })));
}

}  // namespace
}  // namespace outbox::test
