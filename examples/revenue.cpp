// Adds up the payments in a stream. It needs no inbox: the stream has each event once, and one number says how far
// this consumer has got.
#include <iostream>
#include <string>
#include <vector>

#include "database.h"
#include "queue.h"

namespace shop {
namespace {

// The offset and the effect commit together, so a crash leaves both or neither. The row's lock and the condition keep
// a second instance from applying the same message.
void apply(Database& database, const Delivery& delivery) {
  database.transaction([&] {
    const Row claimed = database.run("UPDATE revenue_offset SET next = $1::bigint + 1 WHERE next <= $1 RETURNING next",
                                     {std::to_string(delivery.offset)});
    if (claimed.empty() || delivery.type != "PaymentCompleted") return;
    database.run(R"(INSERT INTO revenue VALUES ($1::jsonb ->> 'sku', ($1::jsonb ->> 'cents')::bigint)
                    ON CONFLICT (sku) DO UPDATE SET cents = revenue.cents + excluded.cents)",
                 {delivery.body});
  });
}

}  // namespace
}  // namespace shop

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() != 3) {
    std::cerr << "usage: revenue POSTGRES_URL AMQP_URL STREAM\n";
    return 2;
  }
  shop::Database database(arguments[0]);
  shop::Queue stream(arguments[1], arguments[2], std::stoll(database.run("SELECT next FROM revenue_offset").at(0)));
  while (true) {
    const auto delivery = stream.next(std::chrono::seconds{1});
    if (!delivery) continue;
    shop::apply(database, *delivery);
    stream.acknowledge(*delivery);  // this only asks for the next; the message stays in the stream
  }
} catch (const std::exception& error) {
  std::cerr << "revenue: " << error.what() << '\n';
  return 1;
}
