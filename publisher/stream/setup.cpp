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

/// Null if no address works.
std::unique_ptr<Connection> check_logins(const BrokerConfig& broker, Findings& findings) {
  const auto first = findings.size();
  std::unique_ptr<Connection> connection;
  for (const auto& address : broker.addresses) {
    examine(findings, "stream_login", [&] {
      connection = std::make_unique<Connection>(address, broker);
      return "logged in to " + connection->name();
    });
  }
  if (connection) soften(std::span{findings}.subspan(first));  // one node is enough to find the others
  return connection;
}

}  // namespace

void declare_stream(const Config& config, const Destination::Report& report) {
  const auto connection = connect_to_any(config.broker);
  const auto name = cite(config.name);
  auto code = Code::stream_exists;
  if (find_members(*connection, config.name).code == Code::no_such_stream) {
    connection->patience = config.broker.confirm_timeout;
    auto reply = connection->ask(Command::create, config.name, arguments_for(config.retention));
    code = read_code(reply);
  }
  if (code == Code::ok)
    return report(fmt::format("created stream {}, which {}", name, describe_retention(config.retention)));
  if (code == Code::access_refused) require_ok(code, *connection, config.name, "configure");
  // The broker also says that a stream exists where a queue has its name.
  if (find_members(*connection, config.name).code != Code::no_such_stream)
    return report(fmt::format("found stream {}, and left its retention as it is; a policy can change that", name));
  throw Error{Fault::config,
              fmt::format("RabbitMQ at {} did not create stream {}: {}", connection->name(), name, describe_code(code)),
              "choose a --stream that no queue has and that does not start with amq., or see the broker's log"};
}

void check_stream(const Config& config, Findings& findings) {
  const auto connection = check_logins(config.broker, findings);
  Members members;
  const auto find = [&] {
    members = require_leader(*connection, config.name);
    return fmt::format("{} exists, on {} of the broker's nodes", cite(config.name), members.replicas.size() + 1);
  };
  if (!connection || !examine(findings, "stream_exists", find)) return;

  const auto reach = [&](const char* role, const Node& node, Finding::Status if_not) {
    return examine(
        findings, "stream_address",
        [&] {
          const auto way = connection->node() == node ? connection->name()
                                                      : connect_to_node(node, config.broker, *connection)->name();
          return fmt::format("{} advertises {}, and is reached at {}", role, cite(node.str()), way);
        },
        if_not);
  };
  const bool reaches_leader = reach("the leader", members.leader.value(), Finding::Status::failed);
  for (const auto& replica : members.replicas)
    reach("a replica", replica, Finding::Status::warning);  // it may lead later
  if (!reaches_leader) return;
  examine(findings, "stream_permissions", [&] {
    const RemoteLeader leader{config, 0};
    return "the user may write to the stream and read it";
  });
}

}  // namespace outbox::stream
