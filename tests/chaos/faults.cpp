#include "tests/chaos/faults.h"

#include <algorithm>
#include <csignal>
#include <functional>

namespace outbox::test {
namespace {

using Action = std::function<void()>;

// Mostly brief, and sometimes longer than the relay's timeouts.
Duration draw_length(Stage& stage) { return Duration(stage.draw(4) == 0 ? 2000 + stage.draw(1500) : stage.draw(500)); }

Proxy& broker_link(Stage& stage) { return stage.to_nodes[stage.node_in_use()]; }

void end_relay(Stage& stage, int signal, int status) {
  stage.relay->signal(signal);
  const int actual = stage.relay->wait().status;
  if (actual != status) throw std::runtime_error("the relay exited with " + std::to_string(actual));
  stage.checker->witness_fault("the relay is gone", [&] { return !stage.relay->running(); });
  stage.start_relay();
}

void restart(Stage& stage, Server& server, void (Server::*end)()) {
  (server.*end)();
  stage.checker->witness_fault("the server is gone", [&] { return !server.ready(); });
  server.start();
}

// For a fault that stops delivery but not the writers.
void stall(Stage& stage, const Action& begin, const Action& end) {
  const std::size_t connections = stage.connections();
  begin();
  stage.checker->wait_for_commits(30);
  const std::uint64_t written = parse_lsn(stage.wal_lsn());
  std::this_thread::sleep_for(draw_length(stage));
  stage.checker->witness_fault("the relay is stuck or has reconnected",
                               [&] { return stage.confirmed_lsn() < written || stage.connections() > connections; });
  end();
}

void freeze_relay(Stage& stage) {
  stall(stage, [&] { stage.relay->signal(SIGSTOP); }, [&] { stage.relay->signal(SIGCONT); });
}

template <typename Target>
void freeze(Stage& stage, Target& target) {
  stall(stage, [&] { target.freeze(); }, [&] { target.thaw(); });
}

void freeze_postgres(Stage& stage) {
  const Duration length = draw_length(stage);
  stage.postgres.freeze();
  stage.checker->witness_fault("commits have stopped", [&] {
    const std::size_t before = stage.checker->committed();
    std::this_thread::sleep_for(200ms);
    return stage.checker->committed() == before;
  });
  std::this_thread::sleep_for(length);
  stage.postgres.thaw();
}

// Freezes the link first, so that the cut loses bytes.
void cut(Stage& stage, Proxy& link) {
  const std::size_t connections = stage.connections();
  link.freeze();
  stage.checker->wait_for_commits();
  link.cut();
  link.thaw();
  stage.checker->witness_fault("the relay reconnects", [&] { return stage.connections() > connections; });
}

void delay(Stage& stage, Proxy& link) {
  link.delay(Duration(100 + stage.draw(400)));
  const std::size_t before = link.bytes_from_clients();
  const std::size_t connections = stage.connections();
  std::this_thread::sleep_for(500ms + draw_length(stage));
  stage.checker->witness_fault("the slow link is used or given up",
                               [&] { return link.bytes_from_clients() > before || stage.connections() > connections; });
  link.delay(0ms);
}

}  // namespace

const std::vector<Fault>& fault_kinds() {
  // A broker takes many seconds to boot, so it is killed least often.
  static const std::vector<Fault> kinds = {
      {"kill relay", 5, [](Stage& s) { end_relay(s, SIGKILL, 128 + SIGKILL); }},
      {"stop relay", 1, [](Stage& s) { end_relay(s, SIGTERM, 0); }},
      {"freeze relay", 2, freeze_relay},
      {"kill database", 3, [](Stage& s) { restart(s, s.postgres, &Server::kill); }},
      {"restart database", 1, [](Stage& s) { restart(s, s.postgres, &Server::stop); }},
      {"freeze database", 2, freeze_postgres},
      {"kill broker", 1, [](Stage& s) { restart(s, s.cluster.node(s.draw(s.cluster.size())), &Server::kill); }},
      {"freeze broker", 2, [](Stage& s) { freeze(s, s.cluster.node(s.node_in_use())); }},
      {"cut database link", 3, [](Stage& s) { cut(s, s.to_postgres); }},
      {"cut broker link", 4, [](Stage& s) { cut(s, broker_link(s)); }},
      {"freeze database link", 1, [](Stage& s) { freeze(s, s.to_postgres); }},
      {"freeze broker link", 1, [](Stage& s) { freeze(s, broker_link(s)); }},
      {"delay database link", 1, [](Stage& s) { delay(s, s.to_postgres); }},
      {"delay broker link", 1, [](Stage& s) { delay(s, broker_link(s)); }},
  };
  return kinds;
}

std::vector<Fault> plan_faults(std::size_t count, std::mt19937& random) {
  std::vector<Fault> plan = fault_kinds();
  std::ranges::shuffle(plan, random);
  std::vector<Fault> deck;
  for (const Fault& kind : fault_kinds()) deck.insert(deck.end(), kind.weight, kind);
  while (plan.size() < count) {
    std::ranges::shuffle(deck, random);
    plan.insert(plan.end(), deck.begin(), deck.end());
  }
  plan.resize(count);
  return plan;
}

}  // namespace outbox::test
