// Adds up the payments in a stream. It needs no inbox: the stream has each event once, and one number says how far
// this consumer has got.
#include <iostream>
#include <stdexcept>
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

std::int64_t saved_offset(Database& database) {
  return std::stoll(database.run("SELECT next FROM revenue_offset").at(0));
}

// The broker passes over what retention has removed without a word. But it also uses some offsets for itself, so a
// jump alone proves nothing. Retention removes the oldest messages first, so the oldest that is left tells.
void require_nothing_removed(Database& database, const std::string& url, const std::string& stream) {
  const auto oldest = Queue(url, {{stream, 0}}).next(std::chrono::seconds{30});
  if (!oldest) throw std::runtime_error("cannot read the start of stream " + stream);
  const std::int64_t next = saved_offset(database);
  if (oldest->offset <= next) return;
  const std::string start = std::to_string(oldest->offset);
  throw std::runtime_error("retention has removed offsets " + std::to_string(next) + " to " +
                           std::to_string(oldest->offset - 1) + " of stream " + stream +
                           " before they were read; make up for any events among them, and then run: " +
                           "UPDATE revenue_offset SET next = " + start);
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
  std::int64_t expected = shop::saved_offset(database);
  shop::Queue stream(arguments[1], {{arguments[2], expected}});
  while (true) {
    const auto delivery = stream.next(std::chrono::seconds{1});
    if (!delivery) continue;
    if (delivery->offset != expected) shop::require_nothing_removed(database, arguments[1], arguments[2]);
    expected = delivery->offset + 1;
    shop::apply(database, *delivery);
    stream.acknowledge(*delivery);  // this only asks for the next; the message stays in the stream
  }
} catch (const std::exception& error) {
  std::cerr << "revenue: " << error.what() << '\n';
  return 1;
}
