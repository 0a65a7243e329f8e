#include "service.h"

#include <chrono>
#include <exception>
#include <iostream>
#include <thread>

namespace shop {
namespace {

constexpr std::chrono::milliseconds kIdleWait{100};
constexpr std::chrono::milliseconds kPauseBeforeRetry{100};  // the broker makes none

void log(const std::string& outcome, const Delivery& delivery, const std::string& end = "\n") {
  std::cerr << outcome + " " + delivery.type + " " + delivery.id + end;
}

// The claim, the effect and any new events commit together, and only then does the broker hear of it. A crash before
// the commit undoes all three. A crash after it brings the message back, and the claim turns it away.
void consume(Database& database, Queue& queue, const Service& service, const Delivery& delivery) {
  bool first = false;
  try {
    database.transaction([&] {
      first = database.run("SELECT inbox.claim($1, $2)", {service.name, delivery.id}).at(0) == "t";
      if (first) service.handle(delivery);
    });
  } catch (const std::exception& error) {
    if (!database.connected()) throw;  // not the message's fault, so do not use up its deliveries
    log("failed", delivery, ": " + std::string(error.what()) + "\n");
    std::this_thread::sleep_for(kPauseBeforeRetry);
    queue.retry(delivery);
    return;
  }
  log(first ? "applied" : "duplicate", delivery);
  queue.acknowledge(delivery);
}

}  // namespace

void emit(Database& database, const Event& event) {
  database.run("INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload) VALUES ($1, $2, $3, $4)",
               {event.aggregate_type, event.aggregate_id, event.type, event.payload});
}

void serve(Database& database, const std::string& amqp_url, const Service& service) {
  Queue queue(amqp_url, service.subscriptions);
  while (true) {
    bool busy = false;
    if (service.work) database.transaction([&] { busy = service.work(); });
    const auto delivery = queue.next(busy ? std::chrono::milliseconds{1} : kIdleWait);
    if (delivery) consume(database, queue, service, *delivery);
  }
}

}  // namespace shop
