#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <random>
#include <string>

#include "tests/support/checker.h"
#include "tests/support/cluster.h"
#include "tests/support/proxy.h"

namespace outbox::test {

// How the servers and the relay are set up.
struct Setup {
  unsigned seed;
  std::string plugin;
  std::size_t nodes;
  // The relay's flags of the same names. Invalid events are written only if it parks them.
  std::string after_confirm;
  std::string on_invalid;
  // The queue is full or unbound in some rounds, and few keys share the events. Otherwise the relay holds what a queue
  // refuses, so that commit order can be demanded across keys.
  bool defers = false;
  bool strict_order = true;
  // The slot serves three tables of different shapes, and tenants come and go.
  bool several_tables = false;
  bool large_transactions = false;
  std::string destination = "exchange";  // one of kDestinations
  std::size_t concurrency = 1;           // of the requests to an endpoint
};

// What the faults strike: private servers, a relay that reaches each through a proxy, and the checker's writers.
class Stage : public Sandbox {
 public:
  explicit Stage(const Setup& setup);

  // Starts `run` without waiting for it, since a server may be away.
  Process& spawn_relay() { return spawn(Strings{"run"} + relay_flags_ + policy_flags); }
  // Sends `relay` a signal, and throws unless it then exits with `status`.
  void end_relay(int signal_number, int status) const;
  // Whether the slot has reached `lsn`. Throws if the relay has exited.
  bool has_passed(const std::string& lsn);
  // Waits until the relay has delivered all that is committed now, and discards what it parks. Throws if it exits
  // instead.
  void wait_for_recovery();
  // Stops the writers, lets the relay catch up, and judges the run.
  Verdict finish();
  // Makes the queue refuse events, by nacks or for want of a binding, until some are deferred. Returns what mends that.
  [[nodiscard]] std::function<void()> refuse_events(bool by_nack);
  // Adds a tenant under the running relay, and drops the last one with whatever backlog it has.
  void replace_tenant();
  // Sets `node_in_use`. The relay has to be publishing.
  void find_node_in_use();
  // How often the relay has tried to connect to the broker, and to either server.
  std::size_t broker_connections() const;
  std::size_t connections() const { return to_postgres.connections() + broker_connections(); }
  // The next seeded number from 0 to `limit` - 1.
  std::size_t draw(std::size_t limit) { return random() % limit; }

  std::mt19937 random;
  const std::string kind;  // of the destination; a super stream counts as a stream
  Cluster cluster;
  std::unique_ptr<Recipient> recipient;  // null for an exchange, whose queue the checker reads itself
  Proxy to_postgres{postgres.port()};
  std::deque<Proxy> to_nodes;
  std::size_t node_in_use = 0;  // the one that the relay was publishing to before the fault
  const bool defers;
  const std::string after_confirm;
  const Strings table_flags;   // empty for the default table alone
  const Strings policy_flags;  // for every verb that sends
  Process* relay = nullptr;
  std::optional<Checker> checker;

 private:
  void link_to_destination(const Setup& setup);
  void link_to_stream();
  void wait_until_delivered(const std::string& lsn);

  int tenant_ = 0;
  // Short enough for the longer freezes to outlast them.
  Strings relay_flags_ = {"--confirm-timeout", "2s", "--check-interval", "500ms", "--timeout", "2s"};
};

}  // namespace outbox::test
