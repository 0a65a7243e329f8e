// Gives each paid order exactly one outcome: OrderReadyForDispatch or FulfilmentFailed.
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "service.h"

namespace shop {
namespace {

void accept(Database& database, const Delivery& delivery, const std::string& patience) {
  if (delivery.type != "PaymentCompleted") throw std::runtime_error("unexpected event type");
  database.run("INSERT INTO orders VALUES ($1::jsonb ->> 'order_id', $1::jsonb ->> 'sku', now() + $2::interval)",
               {delivery.body, patience});
}

void conclude(Database& database, const std::string& order, const std::string& state) {
  const Row concluded =
      database.run("UPDATE orders SET state = $2 WHERE order_id = $1 RETURNING to_jsonb(orders)", {order, state});
  emit(database, {"order", order, state == "ready" ? "OrderReadyForDispatch" : "FulfilmentFailed", concluded.at(0)});
}

// Stock can arrive just as an order times out, and two instances can each see one of those. The row lock lets one
// decide. The other then finds the order no longer waiting, so it is never both dispatched and refunded.
bool decide_next_order(Database& database) {
  const Row found = database.run(R"(
      SELECT order_id, sku, quantity IS NULL, deadline < now()
      FROM orders LEFT JOIN stock USING (sku)
      WHERE state = 'waiting' AND (quantity IS NULL OR quantity > 0 OR deadline < now())
      ORDER BY deadline LIMIT 1
      FOR UPDATE OF orders)");
  if (found.empty()) return false;
  const std::string& order = found.at(0);
  const std::string& sku = found.at(1);
  const bool unknown = found.at(2) == "t";
  const bool overdue = found.at(3) == "t";

  const char* take_one = "UPDATE stock SET quantity = quantity - 1 WHERE sku = $1 AND quantity > 0 RETURNING sku";
  if (unknown) {
    conclude(database, order, "unknown_sku");
  } else if (!database.run(take_one, {sku}).empty()) {
    conclude(database, order, "ready");
  } else if (overdue) {
    conclude(database, order, "timed_out");
  }
  return true;
}

}  // namespace
}  // namespace shop

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() != 4 || arguments[0] != "serve") {
    std::cerr << "usage: fulfilment serve POSTGRES_URL AMQP_URL PATIENCE\n"
                 "PATIENCE is how long an order waits for stock, such as 30s.\n";
    return 2;
  }
  shop::Database database(arguments[1]);
  const std::string patience = database.run("SELECT $1::interval", {arguments[3]}).at(0);  // a typo fails here
  shop::serve(database, arguments[2],
              {"fulfilment", [&](const shop::Delivery& delivery) { shop::accept(database, delivery, patience); },
               [&] { return shop::decide_next_order(database); }});
} catch (const std::exception& error) {
  std::cerr << "fulfilment: " << error.what() << '\n';
  return 1;
}
