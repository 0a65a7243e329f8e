#pragma once

#include <memory>
#include <string>

#include "publisher/stream/config.h"
#include "publisher/stream/connection.h"
#include "publisher/stream/survey.h"

namespace outbox::stream {

/// A connection to the node that leads the stream, with the right to read it and to publish to it. It can be used for
/// a survey only while no message is unconfirmed.
class RemoteLeader final : public Leader {
 public:
  /// Its messages are all stored, whatever their ids.
  static constexpr PublisherId kUnnamed = 0;
  /// See publish_as().
  static constexpr PublisherId kNamed = 1;

  /// `known` may lead to any node. Blocks; throws Error.
  RemoteLeader(Target target, std::unique_ptr<Connection> known);

  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] Connection& connection() { return *connection_; }
  [[nodiscard]] const Connection& connection() const { return *connection_; }

  [[nodiscard]] PublishingId sequence_of(const std::string& name) override;
  void publish_as(const std::string& name) override;
  void await_replication() override;
  [[nodiscard]] std::optional<Offset> first_offset() override;
  [[nodiscard]] Page last_page() override;
  void read(Offset from, Offset end, const std::function<void(const Page&)>& on_page) override;

  /// Asks for the sequence of the name that was taken, without waiting.
  void request_sequence() { connection_->request(Command::query_sequence, name_, target_.stream); }
  /// Under that name: what the survey found, or the last id that was sent since.
  std::optional<PublishingId> highest_id;

 private:
  template <typename... Arguments>
  Fields require(std::string_view permission, Command command, const Arguments&... arguments);

  Target target_;
  std::unique_ptr<Connection> connection_;
  std::string name_;
};

}  // namespace outbox::stream
