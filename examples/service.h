// What the services share: writing to the outbox, and consuming through the inbox.
#pragma once

#include <functional>
#include <string>

#include "database.h"
#include "queue.h"

namespace shop {

struct Event {
  std::string aggregate_type;
  std::string aggregate_id;
  std::string type;
  std::string payload;  // JSON
};

// Call it in the transaction that makes the change. The relay does the rest.
void emit(Database& database, const Event& event);

struct Service {
  // Of the consumer in the inbox, and by default of its queue.
  std::string name;
  // Runs in the transaction that claims the message. If it throws, the message is tried again.
  std::function<void(const Delivery&)> handle;
  // Optional. Runs in a transaction of its own between messages, and returns whether there may be more to do.
  std::function<bool()> work;
  std::vector<Subscription> subscriptions = {{name}};
};

// Ends only by throwing, when a connection is lost. It needs no orderly shutdown: kill it at any time and start it
// again.
[[noreturn]] void serve(Database& database, const std::string& amqp_url, const Service& service);

}  // namespace shop
