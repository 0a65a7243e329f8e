#pragma once

#include <optional>
#include <set>
#include <string>

#include "publisher/amqp/connection.h"
#include "publisher/destination.h"

namespace outbox {

/// RabbitMQ 3 has no value for "none", and without any limit it puts a requeued message at the back.
inline constexpr std::int64_t kNoDeliveryLimit = 1'000'000'000;

/// Declares durable exchanges, queues and bindings. Every call blocks, and throws Error at a refusal that it does not
/// give as its result.
class Declarer {
 public:
  struct Exchange {
    std::string name;
    std::string type;
    HeaderTable arguments;
  };
  struct Queue {
    std::string name;
    std::string description;  ///< For the report.
    HeaderTable arguments;
  };

  Declarer(std::unique_ptr<BrokerConnection> broker, Destination::Report reporter, bool only_tells = false)
      : report(std::move(reporter)), is_dry_run(only_tells), broker_(std::move(broker)) {}

  [[nodiscard]] bool has_exchange(const std::string& name);
  /// The number of its messages that no consumer has been given. Nothing if there is no such queue.
  [[nodiscard]] std::optional<std::uint32_t> depth_of(const std::string& queue);
  /// Whether a queue that exists has those arguments. AMQP has no other way to read them.
  [[nodiscard]] bool matches(const Queue& queue);

  /// These create it unless it exists, and leave one that does as it is. True if it was created.
  bool ensure(const Exchange& exchange);
  bool ensure(const Queue& queue);
  /// These also throw if one that exists is different, as far as this user may look.
  void insist_on(const Exchange& exchange);
  void insist_on(const Queue& queue);

  /// False if there is no such queue.
  [[nodiscard]] bool try_bind(const std::string& queue, const std::string& exchange, const std::string& key,
                              const HeaderTable& arguments = {});
  void bind(const std::string& queue, const std::string& exchange, const std::string& key,
            const HeaderTable& arguments = {});
  void bind_exchange(const std::string& destination, const std::string& source, const std::string& key);

  /// How many objects it has created, or has tried to.
  [[nodiscard]] std::size_t created() const { return new_exchanges_.size() + new_queues_.size(); }

  const Destination::Report report;
  const bool is_dry_run;  ///< It changes nothing, and goes on as if it had.

 private:
  void declare(const Exchange& exchange);
  void declare(const Queue& queue);
  /// For the call just made. False if the broker answered with the `expected` code.
  bool succeeded(const std::string& action, std::uint16_t expected = 0);

  /// The same for a passive declaration. False if there is no such object.
  bool found(const std::string& action);

  std::unique_ptr<BrokerConnection> broker_;
  std::set<std::string> new_exchanges_;
  std::set<std::string> new_queues_;
};

/// The broker has refused for want of a permission.
class NotPermitted : public Error {
 public:
  using Error::Error;
  bool was_only_looking = false;
};

/// A quorum queue whose dead letters go to that of dead_letters_of(`owner`).
[[nodiscard]] HeaderTable quorum_arguments(const std::string& owner, std::int64_t delivery_limit);
[[nodiscard]] Declarer::Queue dead_letters_of(const std::string& owner);

}  // namespace outbox
