#include "publisher/stream/check.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "publisher/stream/partitions.h"
#include "publisher/stream/remote_leader.h"

namespace outbox::stream {
namespace {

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

/// A node, and one of the streams that it has a copy of.
struct Member {
  Node node;
  const Target* target;
  bool leads;
};

/// Each node once, the leaders first.
std::vector<Member> list_members(Connection& connection, const std::vector<Target>& targets) {
  std::vector<Member> all;
  for (const auto& target : targets) {
    const auto members = require_leader(connection, target);
    all.push_back({members.leader.value(), &target, true});
    for (const auto& replica : members.replicas) all.push_back({replica, &target, false});
  }
  std::vector<Member> distinct;
  for (const bool leads : {true, false}) {
    for (const auto& member : all) {
      if (member.leads == leads && std::ranges::count(distinct, member.node, &Member::node) == 0)
        distinct.push_back(member);
    }
  }
  return distinct;
}

/// What is wrong with the database has findings of its own.
Config without_database_errors(Config config) {
  config.record.read = [read = config.record.read](const std::string& name) {
    try {
      return read(name);
    } catch (const Error&) {
      return Partitions{};
    }
  };
  return config;
}

}  // namespace

void check_stream(const Config& config, Findings& findings) {
  const auto working = check_logins(config.broker, findings);
  const auto connect = [&] { return connect_to_any(config.broker, working.value()); };
  std::vector<Target> targets;
  std::vector<Member> members;
  const auto find = [&] {
    const auto connection = connect();
    targets = find_targets(*connection, without_database_errors(config));
    members = list_members(*connection, targets);
    const auto partitions = targets.front().partitions.size();
    if (config.partitions.value_or(partitions) != partitions) {
      throw Error{Fault::config,
                  fmt::format("{} has {} partitions, not {}", cite(config.name), partitions, *config.partitions),
                  "correct --partitions or --stream"};
    }
    return fmt::format("{} exists{}, on {} of the broker's nodes", cite(config.name),
                       partitions == 0 ? "" : fmt::format(" as a super stream of {} partitions", partitions),
                       members.size());
  };
  if (!working || !examine(findings, "stream_exists", find)) return;

  bool reaches_leaders = true;
  for (const auto& member : members) {
    const auto reach = [&] {
      const auto way = connect_to_member(member.node, *member.target, connect())->name();
      return fmt::format("{} advertises {}, and is reached at {}", member.leads ? "the leader" : "a replica",
                         cite(member.node.str()), way);
    };
    // A replica may lead later.
    const auto if_not = member.leads ? Finding::Status::failed : Finding::Status::warning;
    if (!examine(findings, "stream_address", reach, if_not) && member.leads) reaches_leaders = false;
  }
  if (!reaches_leaders) return;
  examine(findings, "stream_permissions", [&] {
    for (const auto& target : targets) const RemoteLeader leader{target, connect()};
    return "the user may write to the stream and read it";
  });
}

}  // namespace outbox::stream
