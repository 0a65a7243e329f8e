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

/// Null unless one of `addresses` leads to `node`. Those that fail are removed, since each may take long to.
std::unique_ptr<Connection> try_each(std::vector<BrokerAddress>& addresses, const Node& node,
                                     const BrokerConfig& broker) {
  for (auto address = addresses.begin(); address != addresses.end();) {
    try {
      if (auto connection = std::make_unique<Connection>(*address, broker); connection->node() == node)
        return connection;
      ++address;
    } catch (const Error&) {
      address = addresses.erase(address);
    }
  }
  return nullptr;
}

}  // namespace

MissingStream::MissingStream(const Connection& connection, const std::string& stream)
    : Error{Fault::config, fmt::format("RabbitMQ at {} has no stream {}", connection.name(), cite(stream)),
            suggested_command("init --only stream")} {}

std::unique_ptr<Connection> connect_to_any(const BrokerConfig& broker, std::size_t first) {
  return try_in_turn(broker, first,
                     [&](std::size_t index) { return std::make_unique<Connection>(broker.addresses[index], broker); });
}

Members find_members(Connection& connection, const std::string& stream) {
  auto reply = connection.ask(Command::metadata, std::uint32_t{1}, stream);
  return read_members(reply);
}

// Another node would pass messages on without knowing that they arrive, and its copy of the stream may be behind.
Members require_leader(Connection& connection, const std::string& stream) {
  auto members = find_members(connection, stream);
  require_ok(members.code == Code::ok && !members.leader ? Code::stream_unavailable : members.code, connection, stream,
             "read");
  if (std::ranges::count(members.replicas, *members.leader) > 0) {
    throw Error{Fault::config,
                fmt::format("several nodes of RabbitMQ advertise {}, so the leader of stream {} cannot be found",
                            cite(members.leader->str()), cite(stream)),
                "give each its own stream.advertised_host or stream.advertised_port, also behind a load balancer"};
  }
  return members;
}

std::unique_ptr<Connection> connect_to_node(const Node& node, const BrokerConfig& broker, const Connection& known) {
  auto addresses = broker.addresses;
  if (auto connection = try_each(addresses, node, broker)) return connection;

  auto advertised = known.address();
  advertised.host = node.host;
  advertised.port = node.port;
  std::string failure = "another node answers there";
  try {
    if (auto connection = std::make_unique<Connection>(advertised, broker); connection->node() == node)
      return connection;
  } catch (const Error& error) {
    failure = error.cause();
  }

  for (int tries = 0; tries < kTriesThroughABalancer; ++tries) {
    if (auto connection = try_each(addresses, node, broker)) return connection;
  }
  throw Error{Fault::temporary,
              fmt::format("no --stream-url leads to the node that advertises {}, and {}", cite(node.str()), failure),
              "if it is running, add a --stream-url for it, or set its stream.advertised_host and "
              "stream.advertised_port to an address that the relay can reach"};
}

void require_ok(Code code, const Connection& connection, const std::string& stream, std::string_view permission) {
  if (code == Code::ok) return;
  if (code == Code::no_such_stream) throw MissingStream{connection, stream};
  if (code == Code::access_refused) {
    const Permission needed{.configure = permission == "configure", .read = true};
    throw Error{Fault::config,
                fmt::format("RabbitMQ at {} gives the user no {} permission on stream {}", connection.name(),
                            permission, cite(stream)),
                needed.command(connection.address().vhost, stream)};
  }
  throw Error{Fault::temporary,
              fmt::format("RabbitMQ at {} cannot serve stream {} now: {}", connection.name(), cite(stream),
                          describe_code(code)),
              code == Code::precondition_failed
                  ? "look for a disk alarm"
                  : "look for a node that is down, since a stream needs a majority of its replicas"};
}

}  // namespace outbox::stream
