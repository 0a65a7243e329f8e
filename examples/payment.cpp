// Takes payments, and refunds those that cannot be fulfilled.
//
// It has no timer. Silence cannot tell a failed order from one whose OrderReadyForDispatch is still on its way, so it
// refunds only when the fulfilment service says that it will never dispatch.
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "service.h"

namespace shop {
namespace {

void pay(Database& database, const std::string& order, const std::string& sku, const std::string& cents) {
  database.transaction([&] {
    const Row payment =
        database.run("INSERT INTO payments VALUES ($1, $2, $3) RETURNING to_jsonb(payments)", {order, sku, cents});
    database.run("INSERT INTO ledger VALUES ($1, $2)", {order, cents});
    emit(database, {"payment", order, "PaymentCompleted", payment.at(0)});
  });
}

// Returns the payment's order id, and the payment as JSON.
Row settle(Database& database, const Delivery& delivery, const std::string& state) {
  Row payment = database.run(
      "UPDATE payments SET state = $2 WHERE order_id = $1::jsonb ->> 'order_id' RETURNING order_id, to_jsonb(payments)",
      {delivery.body, state});
  if (payment.empty()) throw std::runtime_error("no such payment");
  return payment;
}

void handle(Database& database, const Delivery& delivery) {
  if (delivery.type == "OrderReadyForDispatch") {
    settle(database, delivery, "dispatched");
  } else if (delivery.type == "FulfilmentFailed") {
    const Row payment = settle(database, delivery, "refunded");
    const std::string& order = payment.at(0);
    database.run("INSERT INTO ledger SELECT order_id, -cents FROM payments WHERE order_id = $1", {order});
    emit(database, {"payment", order, "PaymentRefundInitiated", payment.at(1)});
  } else {
    throw std::runtime_error("unexpected event type");
  }
}

}  // namespace
}  // namespace shop

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() == 5 && arguments[0] == "pay") {
    shop::Database database(arguments[1]);
    shop::pay(database, arguments[2], arguments[3], arguments[4]);
    return 0;
  }
  if (arguments.size() == 3 && arguments[0] == "serve") {
    shop::Database database(arguments[1]);
    shop::serve(database, arguments[2],
                {"payment", [&](const shop::Delivery& delivery) { shop::handle(database, delivery); }, nullptr});
  }
  std::cerr << "usage: payment pay POSTGRES_URL ORDER SKU CENTS\n       payment serve POSTGRES_URL AMQP_URL\n";
  return 2;
} catch (const std::exception& error) {
  std::cerr << "payment: " << error.what() << '\n';
  return 1;
}
