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

// What the faults strike: private servers, a relay that reaches each through a proxy, and the checker's writers.
class Stage : public Sandbox {
 public:
  Stage(const std::string& plugin_name, std::size_t nodes, unsigned seed);

  void start_relay();
  // Waits until the relay has delivered all that is committed now. Throws if it exits instead.
  void wait_for_recovery();
  // The node that the relay is publishing to.
  std::size_t node_in_use();
  // How often the relay has tried to connect to either server.
  std::size_t connections() const;
  // The next seeded number from 0 to `limit` - 1.
  std::size_t draw(std::size_t limit) { return random() % limit; }

  std::mt19937 random;
  Cluster cluster;
  Proxy to_postgres{postgres.port()};
  std::deque<Proxy> to_nodes;
  Process* relay = nullptr;
  std::optional<Checker> checker;

 private:
  // Short enough for the longer freezes to outlast them.
  Strings relay_flags_ = {"--heartbeat",      "1s",    "--confirm-timeout", "2s",
                          "--check-interval", "500ms", "--timeout",         "2s"};
};

}  // namespace outbox::test
