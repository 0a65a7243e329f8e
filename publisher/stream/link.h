#pragma once

#include <memory>
#include <optional>

#include "base/job.h"
#include "publisher/stream/publisher.h"

namespace outbox::stream {

/// Owns the connection, and lends it to a thread for whatever has to block. No call blocks.
class Link {
 public:
  /// The first attempt starts from `known`, if there is one.
  Link(Target target, std::unique_ptr<Connection> known) : target_(std::move(target)), known_(std::move(known)) {}

  /// Null while there is no connection, and during a survey.
  [[nodiscard]] Publisher* publisher() const { return publisher_.get(); }
  void hang_up() { publisher_.reset(); }

  /// One of these runs at a time, and wakes the loop when it ends. A survey needs an idle publisher.
  void connect(const BrokerSupervisor::Order& order);
  void start_survey(const Question& question);

  /// Each gives its result once, or throws its Error. There is then no connection.
  [[nodiscard]] std::optional<BrokerSupervisor::Opened> take_connection();
  [[nodiscard]] std::optional<Survey> take_survey();

 private:
  Target target_;
  std::unique_ptr<Connection> known_;
  std::size_t first_address_ = 0;
  std::unique_ptr<Publisher> publisher_;
  Job<std::unique_ptr<Publisher>> connecting_;
  Job<std::pair<std::unique_ptr<Publisher>, Survey>> surveying_;
};

}  // namespace outbox::stream
