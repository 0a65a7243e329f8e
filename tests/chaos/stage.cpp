#include "tests/chaos/stage.h"

#include "tests/support/broker_control.h"

namespace outbox::test {

Stage::Stage(const std::string& plugin_name, std::size_t nodes, unsigned seed)
    : Sandbox(plugin_name, {.postgres = Tenancy::kPrivate, .broker = Tenancy::kPrivate}),
      random(seed),
      cluster(*this, nodes) {
  sql("ALTER SYSTEM SET fsync = on");
  sql("SELECT pg_reload_conf()");
  init();
  cluster.use_quorum_queue();
  BrokerControl{broker}.save_topology();
  postgres_url = postgres.url(name, {.port = to_postgres.port()});
  for (std::size_t node = 0; node < nodes; ++node) {
    if (node > 0) relay_flags_ = relay_flags_ + Strings{"--amqp", amqp_url};
    amqp_url = broker.url(name, {.port = to_nodes.emplace_back(cluster.node(node).port()).port()});
  }
  start_relay();
  checker.emplace(*this, CheckerOptions{.writers = 3, .pause = 30ms, .most_events = 8, .seed = seed});
}

void Stage::start_relay() { relay = &start(relay_flags_); }

void Stage::wait_for_recovery() {
  checker->wait_for_commits();
  const std::string caught_up = slot_query("confirmed_flush_lsn >= '" + wal_lsn() + "'");
  wait_until("the relay has caught up", [&] {
    if (!relay->running()) throw std::runtime_error("the relay exited");
    return sql.holds(caught_up);
  });
}

std::size_t Stage::node_in_use() {
  constexpr std::size_t kMoreThanHeartbeats = 1000;
  std::vector<std::size_t> before;
  before.reserve(to_nodes.size());
  for (const Proxy& link : to_nodes) before.push_back(link.bytes_from_clients());
  std::size_t node = 0;
  wait_until("the relay publishes", [&] {
    node = (node + 1) % to_nodes.size();
    return to_nodes[node].bytes_from_clients() > before[node] + kMoreThanHeartbeats;
  });
  return node;
}

std::size_t Stage::connections() const {
  std::size_t count = to_postgres.connections();
  for (const Proxy& link : to_nodes) count += link.connections();
  return count;
}

}  // namespace outbox::test
