#include "publisher/stream/cluster.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/suggestion.h"
#include "base/text.h"
#include "publisher/broker/permission.h"

namespace outbox::stream {
namespace {

/// A balancer that draws among three nodes at random misses one of them that often in fewer than 1 of 100 cases.
constexpr int kTriesThroughABalancer = 12;

/// The broker serves a subscription only from a copy on the same node.
bool has_copy(Connection& connection, const Target& target) {
  auto reply =
      connection.ask(Command::subscribe, kSubscription, target.stream, kAtNext, std::uint16_t{0}, Properties{});
  const auto code = read_code(reply);
  if (code == Code::stream_unavailable) return false;
  require_ok(code, connection, target, "read");
  std::ignore = connection.ask(Command::unsubscribe, kSubscription);
  return true;
}

// A name alone is no proof, since a node without a copy may advertise the same. And where the broker may have two names
// for a node, they are never matched by their looks: the other members must be ruled out by port or by IP address.
bool is_at(Connection& connection, const Node& member, const Target& target) {
  const auto& own = connection.node();
  if (own.port != member.port || (own != member && !connection.may_rename_nodes())) return false;
  if (!has_copy(connection, target)) return false;
  if (own == member) return true;
  auto [code, leader, candidates] = find_members(connection, target.stream);
  if (leader) candidates.push_back(*leader);
  if (std::ranges::count(candidates, own) > 0) return false;
  std::erase_if(candidates, [&](const Node& node) { return node.port != own.port; });
  if (candidates.size() > 1) std::erase_if(candidates, [&](const Node& node) { return !connection.leads_to(node); });
  return candidates == std::vector{member};
}

/// Null unless one of `addresses` leads to `member`. Those that fail are removed, since each may take long to.
std::unique_ptr<Connection> try_each(std::vector<BrokerAddress>& addresses, const Node& member, const Target& target) {
  for (auto address = addresses.begin(); address != addresses.end();) {
    try {
      if (auto connection = std::make_unique<Connection>(*address, target.broker); is_at(*connection, member, target))
        return connection;
      ++address;
    } catch (const Error&) {
      address = addresses.erase(address);
    }
  }
  return nullptr;
}

}  // namespace

std::unique_ptr<Connection> connect_to_any(const BrokerConfig& broker, std::size_t first) {
  return try_in_turn(broker, first,
                     [&](std::size_t index) { return std::make_unique<Connection>(broker.addresses[index], broker); });
}

Members find_members(Connection& connection, const std::string& stream) {
  auto reply = connection.ask(Command::metadata, std::uint32_t{1}, stream);
  return read_members(reply);
}

// Another node would pass messages on without knowing that they arrive, and its copy of the stream may be behind.
Members require_leader(Connection& connection, const Target& target) {
  const auto& stream = target.stream;
  auto members = find_members(connection, stream);
  require_ok(members.code, connection, target, "read");
  if (!members.leader) {
    throw Error{
        Fault::temporary, fmt::format("RabbitMQ at {} names no leader for stream {}", connection.name(), cite(stream)),
        fmt::format("look for a node that is down or in maintenance, or that lacks {}",
                    connection.address().tls ? "a TLS listener for streams" : "the stream plugin or its listener")};
  }
  if (std::ranges::count(members.replicas, *members.leader) > 0) {
    throw Error{Fault::config,
                fmt::format("several nodes of RabbitMQ advertise {}, so the leader of stream {} cannot be found",
                            cite(members.leader->str()), cite(stream)),
                "give each its own stream.advertised_host or stream.advertised_port, also behind a load balancer"};
  }
  return members;
}

std::unique_ptr<Connection> connect_to_member(const Node& member, const Target& target,
                                              std::unique_ptr<Connection> known) {
  if (is_at(*known, member, target)) return known;
  auto advertised = known->address();
  advertised.host = member.host;
  advertised.port = member.port;
  const auto* remedy = known->may_rename_nodes()
                           ? "if it is running, add a --stream-url for it; before RabbitMQ 4.1.4, also give a node "
                             "that has a stream.advertised_tls_host the same stream.advertised_host"
                           : "if it is running, add a --stream-url for it, or set its stream.advertised_host and "
                             "stream.advertised_port to an address that the relay can reach";
  known.reset();

  auto addresses = target.broker.addresses;
  if (auto connection = try_each(addresses, member, target)) return connection;

  std::string failure = "the node that answers there is another, or has no copy of the stream yet";
  try {
    if (auto connection = std::make_unique<Connection>(advertised, target.broker); is_at(*connection, member, target))
      return connection;
  } catch (const Error& error) {
    failure = error.cause();
  }

  for (int tries = 0; tries < kTriesThroughABalancer; ++tries) {
    if (auto connection = try_each(addresses, member, target)) return connection;
  }
  throw Error{Fault::temporary,
              fmt::format("no --stream-url leads to the node that advertises {}, and {}", cite(member.str()), failure),
              remedy};
}

void require_ok(Code code, const Connection& connection, const Target& target, std::string_view permission) {
  if (code == Code::ok) return;
  const auto& stream = target.stream;
  if (code == Code::no_such_stream) {
    throw SetupError{fmt::format("RabbitMQ at {} has no stream {}", connection.name(), cite(stream)),
                     suggested_command("init --only stream")};
  }
  if (code == Code::access_refused) {
    const Permission needed{
        .configure = permission == "configure", .read = true, .covers_partitions = !target.partitions.empty()};
    throw Error{Fault::config,
                fmt::format("RabbitMQ at {} gives the user no {} permission on stream {}", connection.name(),
                            permission, cite(stream)),
                needed.command(connection.address().vhost, target.whole)};
  }
  throw Error{Fault::temporary,
              fmt::format("RabbitMQ at {} cannot serve stream {} now: {}", connection.name(), cite(stream),
                          describe_code(code)),
              code == Code::precondition_failed
                  ? "look for a disk alarm"
                  : "look for a node that is down, since a stream needs a majority of its replicas"};
}

}  // namespace outbox::stream
