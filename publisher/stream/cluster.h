#pragma once

#include <memory>
#include <string>

#include "publisher/stream/config.h"
#include "publisher/stream/connection.h"

// Finding a stream in a cluster. All of it blocks, and throws Error.
namespace outbox::stream {

/// See try_in_turn().
[[nodiscard]] std::unique_ptr<Connection> connect_to_any(const BrokerConfig& broker, std::size_t first = 0);

[[nodiscard]] Members find_members(Connection& connection, const std::string& stream);

/// The same, but there is a leader, and it can be told from the replicas.
[[nodiscard]] Members require_leader(Connection& connection, const Target& target);

/// A connection to that member of the stream: `known` if it leads there, or else one through one of the addresses or at
/// the address that the member advertises. Only one connection is open at a time, since a user may be limited to that.
[[nodiscard]] std::unique_ptr<Connection> connect_to_member(const Node& member, const Target& target,
                                                            std::unique_ptr<Connection> known);

/// Throws unless `code`, the broker's answer to a request that needs that `permission`, is ok.
void require_ok(Code code, const Connection& connection, const Target& target, std::string_view permission);

/// For `check` the set-up is wrong, but a sink waits for it to be mended.
class SetupError : public Error {
 public:
  SetupError(std::string cause, std::string remedy) : Error{Fault::config, std::move(cause), std::move(remedy)} {}
};

/// Gives what `work` does, and turns its SetupError into one that is waited out.
template <typename Work>
auto waiting_for_setup(const Work& work) try {
  return work();
} catch (const SetupError& error) {
  throw Error{Fault::temporary, error.cause(), error.remedy()};
}

}  // namespace outbox::stream
