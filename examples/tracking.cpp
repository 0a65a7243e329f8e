// Keeps each order's timeline. Several instances share the work, and yet no order's events are swapped: they all are in
// one partition, which gives one message at a time to one instance.
#include <iostream>
#include <string>
#include <vector>

#include "service.h"

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() < 3) {
    std::cerr << "usage: tracking POSTGRES_URL AMQP_URL PARTITION... [--standby PARTITION...]\n"
                 "From RabbitMQ 4, it reads those after --standby only while their own instance is away.\n";
    return 2;
  }
  std::vector<shop::Subscription> partitions;
  std::int32_t priority = 1;
  for (auto word = arguments.begin() + 2; word != arguments.end(); ++word) {
    if (*word == "--standby") {
      priority = 0;
    } else {
      partitions.push_back({*word, {}, priority});
    }
  }
  shop::Database database(arguments[0]);
  const auto record = [&](const shop::Delivery& delivery) {
    database.run("INSERT INTO timeline (order_id, type, details) VALUES ($1, $2, $3)",
                 {delivery.aggregate_id, delivery.type, delivery.body});
  };
  shop::serve(database, arguments[1], {"tracking", record, {}, partitions});
} catch (const std::exception& error) {
  std::cerr << "tracking: " << error.what() << '\n';
  return 1;
}
