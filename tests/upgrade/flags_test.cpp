// A command line, an environment or a file that the release accepts is accepted still.
#include <algorithm>
#include <cctype>
#include <map>

#include "tests/support/authority.h"
#include "tests/support/json.h"
#include "tests/support/monitor.h"
#include "tests/support/proxy.h"
#include "tests/upgrade/versions.h"

namespace outbox::test {
namespace {

enum class Spelling { kFlag, kVariable, kKey };

// The value of a flag that takes none on the command line.
const std::string kOn = "true";

// Values by the flag's name without its dashes.
using FlagValues = std::map<std::string, std::string>;

struct Sample {
  Strings values;
  FlagValues needs = {};  // the flags without which it is refused
};

// The first word of each line of the release's help that is indented, under a heading that starts with `heading`.
Strings listed_under(const std::string& heading, const Strings& help_arguments) {
  Strings words;
  bool inside = false;
  for (const std::string& line : lines(Process(Strings{released_binary()} + help_arguments).wait().out)) {
    if (!line.starts_with("  ")) {
      inside = line.starts_with(heading);
    } else if (inside) {
      words.push_back(line.substr(2, line.find(' ', 2) - 2));
    }
  }
  return words;
}

std::string with_underscores(std::string name) {
  std::ranges::replace(name, '-', '_');
  return name;
}

std::string variable_for(const std::string& flag) {
  std::string name = with_underscores(flag);
  for (char& letter : name) letter = static_cast<char>(std::toupper(letter));
  return "OUTBOX_RELAY_" + name;
}

Strings as_arguments(const std::string& flag, const std::string& value) {
  return value == kOn ? Strings{"--" + flag} : Strings{"--" + flag, value};
}

std::string as_toml(const std::string& value) {
  const bool is_number = !value.empty() && value.find_first_not_of("0123456789") == std::string::npos;
  return value == kOn || is_number ? value : json_string(value);
}

// Values may name "DEAD_END", which stands for a port of the test's own that hangs up on every client.
std::string aimed_at(const Proxy& dead_end, std::string value) {
  const std::string placeholder = "DEAD_END";
  const auto at = value.find(placeholder);
  if (at != std::string::npos) value.replace(at, placeholder.size(), "127.0.0.1:" + std::to_string(dead_end.port()));
  return value;
}

class Flags : public testing::TestWithParam<Spelling> {
 protected:
  // A verb has accepted its settings once it calls a server, or succeeds without one. Whatever it then does is the
  // subject of other tests.
  testing::AssertionResult accepts(const std::string& binary, const std::string& verb, const std::string& flag,
                                   const std::string& value) const {
    Proxy dead_end(0);
    dead_end.refuse(true);
    Strings command = verb == "parked" ? Strings{binary, verb, "list"} : Strings{binary, verb};
    for (const auto& [other, its_value] : companions(verb, flag)) {
      command = command + as_arguments(other, aimed_at(dead_end, its_value));
    }
    Strings environment;
    // `run` serves the address that `healthcheck` calls, so it needs a free one.
    const std::string given = verb == "run" && flag == "listen" ? Monitor().address() : aimed_at(dead_end, value);
    switch (GetParam()) {
      case Spelling::kFlag: command = command + as_arguments(flag, given); break;
      case Spelling::kVariable: environment = {variable_for(flag) + "=" + given}; break;
      case Spelling::kKey:
        command = command + Strings{"--config", dir_.write("key.toml", with_underscores(flag) + "=" + as_toml(given))};
    }
    Process relay(command, environment);
    wait_until(verb + " calls a server or ends", [&] { return !relay.running() || dead_end.connections() > 0; });
    if (dead_end.connections() > 0 || relay.wait().status == 0) return testing::AssertionSuccess();
    return testing::AssertionFailure() << testing::PrintToString(environment) << relay.report();
  }

  void expect_still_accepted(const std::string& verb, const std::string& flag) const {
    ASSERT_TRUE(samples_.contains(flag)) << "the release has --" << flag << ", and this test has no sample value";
    for (const std::string& value : samples_.at(flag).values) {
      // The release runs only after a failure, to lay the blame. That halves the number of processes.
      EXPECT_TRUE(accepts(relay_binary(), verb, flag, value))
          << "The release " << (accepts(released_binary(), verb, flag, value) ? "accepts this" : "refuses this too");
    }
  }

 private:
  // What the verb and the flag need beside them. It never includes the flag, which would hide a variable or a key.
  FlagValues companions(const std::string& verb, const std::string& flag) const {
    FlagValues others = samples_.at(flag).needs;
    others.insert({{"postgres", "postgresql://relay@DEAD_END/shop"}, {"amqp", "amqp://relay:secret@DEAD_END"}});
    if (verb == "replay") others.emplace("from-lsn", "earliest");
    if (verb == "backfill" && flag != "where") others.emplace("all", kOn);
    if (verb == "healthcheck") others.emplace("listen", "DEAD_END");
    for (const std::string other_destination : {"http-url", "stream-url"}) {
      if (flag == other_destination || others.contains(other_destination)) others.erase("amqp");
    }
    others.erase(flag);
    return others;
  }

  const TempDir dir_;
  const Authority authority_;
  const Identity client_ = authority_.issue("relay");
  const std::string password_file_ = dir_.write("password", "secret\n");
  const std::string tls_url_ = "amqps://relay:secret@DEAD_END";
  const FlagValues http_ = {{"http-url", "https://DEAD_END/events"}};
  const FlagValues stream_ = {{"stream-url", "rabbitmq-stream://relay:secret@DEAD_END"}};
  const std::map<std::string, Sample> samples_ = {
      {"accept-gap", {{kOn}}},
      {"after-confirm", {{"keep", "delete", "mark"}}},
      {"all", {{kOn}}},
      {"allow-unroutable", {{"metric.#"}}},
      {"amqp", {{"amqp://relay:secret@DEAD_END/vhost"}}},
      {"amqp-ca", {{authority_.certificate()}, {{"amqp", tls_url_}}}},
      {"amqp-cert", {{client_.certificate}, {{"amqp", tls_url_}, {"amqp-key", client_.key}}}},
      {"amqp-key", {{client_.key}, {{"amqp", tls_url_}, {"amqp-cert", client_.certificate}}}},
      {"amqp-password-file", {{password_file_}}},
      {"bind", {{"orders=order.#"}}},
      {"check-interval", {{"500ms"}}},
      {"cloudevents-prefix", {{"ce-"}}},
      {"cloudevents-source", {{"urn:shop:orders"}}},
      {"column", {{"payload=body"}}},
      {"config", {{dir_.write("relay.toml", "routing-key = 'orders'\n[column]\npayload = 'body'\n")}}},
      {"confirm-timeout", {{"1h30m"}}},
      {"content-type", {{"application/xml"}}},
      {"create-table", {{kOn}}},
      {"deferred", {{kOn}}},
      {"drain", {{kOn}}},
      {"drop-slots", {{kOn}}},
      {"dry-run", {{kOn}}},
      {"envelope", {{R"({"type": "{event_type}"})"}}},
      {"exchange", {{"shop.{aggregate_type}", ""}}},
      {"extend-schema", {{kOn}}},
      {"failover", {{kOn}}},
      {"force", {{kOn}}},
      {"format", {{"raw", "cloudevents", "cloudevents-binary"}}},
      {"from-lsn", {{"16/B374D848", "earliest"}}},
      {"grace-period", {{"20s"}}},
      {"header", {{"tenant={aggregate_id}"}}},
      {"heartbeat", {{"30s"}}},
      {"history", {{"2GB", "0"}}},
      {"http-batch", {{"10"}, http_}},
      {"http-ca", {{authority_.certificate()}, http_}},
      {"http-cert", {{client_.certificate}, {*http_.begin(), {"http-key", client_.key}}}},
      {"http-concurrency", {{"4"}, http_}},
      {"http-header", {{"X-Shop=7"}, http_}},
      {"http-header-file", {{"Authorization=" + password_file_}, http_}},
      {"http-key", {{client_.key}, {*http_.begin(), {"http-cert", client_.certificate}}}},
      {"http-max-request-size", {{"2MB"}, http_}},
      {"http-signing-key-file", {{dir_.write("key", "whsec_" + std::string(32, 'A'))}, http_}},
      {"http-url", {{"http://DEAD_END/events"}}},
      {"id-prefix", {{"shop-"}}},
      {"json", {{kOn}}},
      {"listen", {{"DEAD_END"}}},
      {"log-format", {{"text", "json"}}},
      {"match", {{"aggregate_type=order"}}},
      {"max-deferred", {{"100"}}},
      {"max-deferred-bytes", {{"1MB"}}},
      {"max-in-flight", {{"100"}}},
      {"max-in-flight-bytes", {{"512kB"}}},
      {"max-message-size", {{"1MiB"}}},
      {"message-prefix", {{"outbox"}}},
      {"no-create-table", {{kOn}}},
      {"on-fatal", {{"exit", "wait"}}},
      {"on-invalid", {{"hold", "park"}}},
      {"on-nack", {{"hold", "defer"}}},
      {"on-unroutable", {{"hold", "park", "drop", "defer"}}},
      {"only", {{"postgres", "amqp"}}},
      {"order-by", {{"created_at"}}},
      {"plugin", {{"wal2json", "pgoutput"}}},
      {"postgres", {{"postgresql://relay@DEAD_END/shop?sslmode=disable"}}},
      {"postgres-password-file", {{password_file_}}},
      {"print-sql", {{kOn}}},
      {"property", {{"type={event_type}"}}},
      {"publication", {{"orders"}}},
      {"queue", {{"orders=order.#"}}},
      {"rate", {{"100"}}},
      {"retain", {{"7d"}, {{"after-confirm", "mark"}}}},
      {"routing-key", {{"{event_type}"}}},
      {"since", {{"90m", "2020-01-31T08:15:59Z"}}},
      {"skip-dispatched", {{kOn}}},
      {"slot", {{"orders"}}},
      {"stream", {{"orders"}, stream_}},
      {"stream-max-age", {{"1d", "0"}, stream_}},
      {"stream-max-size", {{"1GB", "0"}, stream_}},
      {"stream-segment-size", {{"10MB"}, stream_}},
      {"stream-url", {{"rabbitmq-stream://relay:secret@DEAD_END"}}},
      {"strict-order", {{kOn}}},
      {"table", {{R"("App".outbox)"}}},
      {"take-over", {{kOn}}},
      {"text-headers", {{kOn}}},
      {"timeout", {{"1m"}}},
      {"to-lsn", {{"16/B374D848"}}},
      {"to-queue", {{"orders=order.#"}}},
      {"trust-proxy", {{kOn}}},
      {"until", {{"5m"}}},
      {"where", {{"dispatched_at IS NULL"}}},
      {"yes", {{kOn}}},
  };
};

INSTANTIATE_TEST_SUITE_P(, Flags, testing::Values(Spelling::kFlag, Spelling::kVariable, Spelling::kKey),
                         [](const auto& test) { return Strings({"AsFlags", "AsVariables", "AsKeys"}).at(test.index); });

TEST_P(Flags, EachVerbAcceptsAllThatTheReleaseListsForIt) {
  const Strings verbs = listed_under("Verbs", {"--help"});
  ASSERT_FALSE(verbs.empty());
  for (const std::string& verb : verbs) {
    Strings flags = listed_under("", {verb, "--help"});
    // CHANGELOG.md has the upgrade step for --detect-moves.
    std::erase_if(flags, [](const std::string& word) { return !word.starts_with("--") || word == "--detect-moves"; });
    ASSERT_FALSE(flags.empty()) << verb;
    for (const std::string& flag : flags) {
      if (flag == "--config" && GetParam() == Spelling::kKey) continue;  // a file has never named another
      expect_still_accepted(verb, flag.substr(2));
    }
  }
}

// Without this, a binary that ignored its variables or its file would pass the test above.
TEST_P(Flags, BothRefuseAWrongValue) {
  for (const std::string& binary : {released_binary(), relay_binary()}) {
    EXPECT_TRUE(accepts(binary, "status", "format", "raw"));
    EXPECT_FALSE(accepts(binary, "status", "format", "xml"));
  }
}

}  // namespace
}  // namespace outbox::test
