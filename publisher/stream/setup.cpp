#include "publisher/stream/setup.h"

#include <fmt/core.h>

#include "base/text.h"
#include "publisher/stream/cluster.h"
#include "publisher/stream/remote_leader.h"

namespace outbox::stream {
namespace {

Properties arguments_for(const Retention& retention) {
  Properties arguments{{"stream-max-segment-size-bytes", std::to_string(retention.segment_size.count)}};
  if (retention.age > 0s)
    arguments["max-age"] = fmt::format("{}s", std::chrono::ceil<std::chrono::seconds>(retention.age).count());
  if (retention.size > Bytes{}) arguments["max-length-bytes"] = std::to_string(retention.size.count);
  return arguments;
}

std::string describe_retention(const Retention& retention) {
  return fmt::format("keeps events {}, {}, in segments of {}",
                     retention.age > 0s ? "for " + describe(retention.age) : "of any age",
                     retention.size > Bytes{} ? "up to " + describe(retention.size) : "without a limit in size",
                     describe(retention.segment_size));
}

/// Gives the index of an address that works, if any does.
std::optional<std::size_t> check_logins(const BrokerConfig& broker, Findings& findings) {
  const auto first = findings.size();
  std::optional<std::size_t> working;
  for (std::size_t index = 0; index < broker.addresses.size(); ++index) {
    if (examine(findings, "stream_login",
                [&] { return "logged in to " + Connection{broker.addresses[index], broker}.name(); }))
      working = index;
  }
  if (working) soften(std::span{findings}.subspan(first));  // one node is enough to find the others
  return working;
}

}  // namespace

void declare_stream(const Config& config, const Destination::Report& report) {
  const auto connection = connect_to_any(config.broker);
  const auto name = cite(config.name);
  const auto found = fmt::format("found stream {}, and left its retention as it is; a policy can change that", name);
  // From RabbitMQ 4.2.9, a user that may only configure is not told whether the stream exists.
  const auto before = find_members(*connection, config.name).code;
  if (before == Code::ok) return report(found);
  if (before != Code::no_such_stream && before != Code::access_refused)
    require_ok(before, *connection, config.name, "read");
  connection->patience = config.broker.confirm_timeout;
  auto reply = connection->ask(Command::create, config.name, arguments_for(config.retention));
  const auto code = read_code(reply);
  if (code == Code::ok)
    return report(fmt::format("created stream {}, which {}", name, describe_retention(config.retention)));
  if (code == Code::access_refused || code == Code::internal_error)
    require_ok(code, *connection, config.name, "configure");
  // The broker also says that a stream exists where a queue has its name.
  const auto after = find_members(*connection, config.name).code;
  if (after == Code::access_refused) require_ok(after, *connection, config.name, "read");
  if (after != Code::no_such_stream) return report(found);
  throw Error{Fault::config,
              fmt::format("RabbitMQ at {} did not create stream {}: {}", connection->name(), name, describe_code(code)),
              "choose a --stream that no queue has and that does not start with amq., or see the broker's log"};
}

void check_stream(const Config& config, Findings& findings) {
  const auto working = check_logins(config.broker, findings);
  const auto connect = [&] { return connect_to_any(config.broker, working.value()); };
  Members members;
  const auto find = [&] {
    members = require_leader(*connect(), config.name);
    return fmt::format("{} exists, on {} of the broker's nodes", cite(config.name), members.replicas.size() + 1);
  };
  if (!working || !examine(findings, "stream_exists", find)) return;

  const auto reach = [&](const char* role, const Node& node, Finding::Status if_not) {
    return examine(
        findings, "stream_address",
        [&] {
          const auto way = connect_to_member(node, config, connect())->name();
          return fmt::format("{} advertises {}, and is reached at {}", role, cite(node.str()), way);
        },
        if_not);
  };
  const bool reaches_leader = reach("the leader", members.leader.value(), Finding::Status::failed);
  for (const auto& replica : members.replicas)
    reach("a replica", replica, Finding::Status::warning);  // it may lead later
  if (!reaches_leader) return;
  examine(findings, "stream_permissions", [&] {
    const RemoteLeader leader{config, working.value()};
    return "the user may write to the stream and read it";
  });
}

}  // namespace outbox::stream
