// The payment and fulfilment services of examples/, each with its own database and relay.
#include <csignal>
#include <set>

#include "tests/support/fixture.h"
#include "tests/support/shop.h"

namespace outbox::test {
namespace {

// The fixture's own sandbox is the payment service's, and both use its vhost.
class Example : public RelayTest {
 protected:
  Example() {
    for (ShopService* service : {&payment, &fulfilment}) {
      service->start_relay();
      service->start();
    }
  }
  void TearDown() override {
    RelayTest::TearDown();
    if (HasFailure()) std::cerr << warehouse.transcript() << payment.transcript() << fulfilment.transcript();
  }

  void pay(const std::string& sku) {
    const std::string order = std::to_string(++orders);
    ASSERT_TRUE(exits(0, Process({payment.program(), "pay", postgres_url, order, sku, "500"}).wait()));
  }
  // One order that is dispatched, one that times out and one that fails.
  void pay_for_each_outcome() {
    for (const char* sku : {"book", "piano", "unicorn"}) pay(sku);
  }
  void wait_until_settled() { sql.wait_until("NOT EXISTS (SELECT FROM payments WHERE state = 'paid')"); }

  static void kill(Process& process) {
    process.signal(SIGKILL);
    ASSERT_EQ(process.wait().status, 128 + SIGKILL);
  }

  void kill_service_at(Gate gate, ShopService& service) {
    service.close(gate);
    pay_for_each_outcome();
    service.wait_until_blocked();
    kill(service.instance());
    service.open(gate);
    service.start();
    if (gate == Gate::kCommitOfClaim) service.instance().wait_for_log("duplicate ");  // committed, but not acknowledged
  }

  // The relay dies with events that PostgreSQL has sent to it and that it has not delivered.
  void kill_relay_of(ShopService& service) {
    Sandbox& box = service.box;
    service.relay().signal(SIGSTOP);
    pay_for_each_outcome();  // a signal takes a moment, so these may still get through
    const std::string before = box.wal_lsn();
    pay_for_each_outcome();
    box.sql.wait_until("EXISTS (SELECT FROM outbox WHERE aggregate_id = '" + std::to_string(orders) + "')");
    const std::string after = box.wal_lsn();
    box.sql.wait_until(box.walsender_query("sent_lsn >= '" + after + "'"));
    kill(service.relay());
    EXPECT_LE(box.confirmed_lsn(), parse_lsn(before));
    service.start_relay();
  }

  // Returns once `consumer` has turned away every order's event again.
  void replay_history(ShopService& producer, const ShopService& consumer) const {
    const std::size_t expected = consumer.count_logged("duplicate ") + orders;
    ASSERT_TRUE(exits(0, producer.box.command({"replay", "--from-lsn", "earliest"})));
    wait_until("the replay is recognised", [&] { return consumer.count_logged("duplicate ") >= expected; });
  }

  // For each order: its state, its ledger entries and the events about it.
  Strings payment_records() {
    return sql(
        "SELECT concat_ws(' ', state, (SELECT string_agg(cents::text, ' ' ORDER BY cents DESC) FROM ledger WHERE "
        "order_id = o.order_id), " +
        kEvents + ") FROM payments o ORDER BY order_id::int");
  }
  Strings order_records() {
    return warehouse.sql("SELECT concat_ws(' ', state, " + kEvents + ") FROM orders o ORDER BY order_id::int");
  }
  std::int64_t stock(const std::string& sku) {
    return warehouse.sql.number("SELECT quantity FROM stock WHERE sku = '" + sku + "'");
  }
  Sandbox& on_our_vhost(Sandbox& box) {
    box.amqp_url = amqp_url;
    return box;
  }

  inline static const std::string kEvents =
      "(SELECT string_agg(event_type, ' ' ORDER BY event_type) FROM outbox WHERE aggregate_id = o.order_id)";
  inline static const std::string kDispatched = "dispatched 500 PaymentCompleted";
  inline static const std::string kRefunded = "refunded 500 -500 PaymentCompleted PaymentRefundInitiated";

  std::size_t orders = 0;
  Sandbox warehouse{plugin};
  ShopService payment{
      *this, "payment", {"--queue", "payment=order.*", "--queue", "refunds=payment.PaymentRefundInitiated"}};
  ShopService fulfilment{
      on_our_vhost(warehouse), "fulfilment", {"--queue", "fulfilment=payment.PaymentCompleted"}, {"200ms"}};
};
FOR_ONE_PLUGIN(Example);

TEST_P(Example, ConvergesThroughKillsAndReplays) {
  const std::int64_t books = stock("book");
  for (ShopService* service : {&payment, &fulfilment}) {
    kill_service_at(Gate::kAfterClaim, *service);
    kill_service_at(Gate::kCommitOfClaim, *service);
    kill_relay_of(*service);
  }
  kill_service_at(Gate::kAfterEmit, fulfilment);
  wait_until_settled();
  warehouse.sql("UPDATE stock SET quantity = 50 WHERE sku = 'piano'");  // too late, even if their orders come again
  replay_history(payment, fulfilment);
  replay_history(fulfilment, payment);

  Strings payments;
  Strings outcomes;
  while (payments.size() < orders) {
    payments = payments + Strings{kDispatched, kRefunded, kRefunded};
    outcomes =
        outcomes + Strings{"ready OrderReadyForDispatch", "timed_out FulfilmentFailed", "unknown_sku FulfilmentFailed"};
  }
  EXPECT_EQ(payment_records(), payments);
  EXPECT_EQ(order_records(), outcomes);
  EXPECT_EQ(stock("book"), books - static_cast<std::int64_t>(orders / 3));
  EXPECT_EQ(stock("piano"), 50);
  EXPECT_EQ(payment.count_logged("failed ") + fulfilment.count_logged("failed "), 0U);
  EXPECT_EQ(depth("payment.dead") + depth("fulfilment.dead"), 0U);

  std::set<std::string> refunds;
  for (const Message& message : take_all("refunds")) refunds.insert(message.id());
  EXPECT_EQ(refunds.size(), orders / 3 * 2);
}

TEST_P(Example, StockThatArrivesDuringATimeoutIsNotDispatched) {
  fulfilment.close(Gate::kAfterEmit);
  pay("piano");
  fulfilment.wait_until_blocked();
  warehouse.sql("UPDATE stock SET quantity = 1 WHERE sku = 'piano'");
  fulfilment.start();  // sees a waiting order and stock for it
  fulfilment.wait_until_blocked("transactionid");
  fulfilment.open(Gate::kAfterEmit);
  pay("piano");
  wait_until_settled();

  EXPECT_EQ(payment_records(), (Strings{kRefunded, kDispatched}));
  EXPECT_EQ(order_records(), (Strings{"timed_out FulfilmentFailed", "ready OrderReadyForDispatch"}));
  EXPECT_EQ(stock("piano"), 0);
}

TEST_P(Example, AnEventThatCannotBeHandledIsDeadLetteredUnclaimed) {
  const std::string id = sql.value(kInsertEvents + "VALUES ('payment', 'x', 'PaymentCompleted', '{}') RETURNING id");
  pay("book");
  EXPECT_EQ(take(1, "fulfilment.dead").at(0).id(), id);
  wait_until_settled();

  EXPECT_EQ(fulfilment.count_logged("failed PaymentCompleted " + id), 11U);
  EXPECT_TRUE(warehouse.sql.holds("inbox.claim('fulfilment', '" + id + "')"));
  EXPECT_EQ(payment_records(), Strings{kDispatched});
}

}  // namespace
}  // namespace outbox::test
