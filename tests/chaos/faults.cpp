#include "tests/chaos/faults.h"

#include <algorithm>
#include <csignal>

#include "tests/chaos/catalog_faults.h"
#include "tests/chaos/slot_faults.h"
#include "tests/support/broker_control.h"
#include "tests/support/webhook.h"

namespace outbox::test {
namespace {

// A healthy relay moves the slot past a commit within this time, so a shorter stall could not be told from none.
constexpr Duration kShortestStall = 300ms;

// Mostly brief, and sometimes longer than the relay's timeouts.
Duration draw_length(Stage& stage) { return Duration(stage.draw(4) == 0 ? 2000 + stage.draw(1500) : stage.draw(500)); }

Proxy& broker_link(Stage& stage) { return stage.to_nodes[stage.node_in_use]; }

// The new relay starts before `meanwhile`, so that a second fault meets it while it connects.
void replace_relay(Stage& stage, int signal, int status, const Action& meanwhile) {
  stage.end_relay(signal, status);
  stage.checker->witness_fault("the relay is gone", [&] { return !stage.relay->running(); });
  stage.relay = &stage.spawn_relay();
  meanwhile();
}

void restart(Stage& stage, Server& server, void (Server::*end)(), const Action& meanwhile) {
  (server.*end)();
  stage.checker->witness_fault("the server is gone", [&] { return !server.ready(); });
  meanwhile();
  server.start();
}

// Lasts out a fault that stops delivery but not the writers. `connections` is their number before it began.
void stall(Stage& stage, std::size_t connections) {
  stage.checker->wait_for_commits(30);
  const std::uint64_t written = parse_lsn(stage.wal_lsn());
  std::this_thread::sleep_for(std::max(kShortestStall, draw_length(stage)));
  stage.checker->witness_fault("the relay is stuck or has reconnected",
                               [&] { return stage.confirmed_lsn() < written || stage.connections() > connections; });
}

void freeze_relay(Stage& stage, const Action& meanwhile) {
  const std::size_t connections = stage.connections();
  stage.relay->signal(SIGSTOP);
  stall(stage, connections);
  meanwhile();
  stage.relay->signal(SIGCONT);
}

template <typename Target>
void freeze(Stage& stage, Target& target, const Action& meanwhile) {
  const std::size_t connections = stage.connections();
  target.freeze();
  stall(stage, connections);
  meanwhile();
  target.thaw();
}

void freeze_postgres(Stage& stage, const Action& meanwhile) {
  const Duration length = draw_length(stage);
  stage.checker->wait_for_commits(1);  // after another fault, they may not have resumed yet
  stage.postgres.freeze();
  stage.checker->witness_fault("commits have stopped", [&] {
    const std::size_t before = stage.checker->committed();
    std::this_thread::sleep_for(200ms);
    return stage.checker->committed() == before;
  });
  meanwhile();
  std::this_thread::sleep_for(length);
  stage.postgres.thaw();
}

// Freezes the link first, so that the cut loses bytes. Only connections to the same server count as evidence, since
// another fault may make the relay reconnect to the other one.
void cut(Stage& stage, Proxy& link, const Action& meanwhile) {
  const auto connections = [&] {
    return &link == &stage.to_postgres ? link.connections() : stage.broker_connections();
  };
  const std::size_t before = connections();
  link.freeze();
  stage.checker->wait_for_commits();
  link.cut();
  stage.checker->witness_fault("the relay reconnects", [&] { return connections() > before; });
  meanwhile();
  link.thaw();
}

void delay(Stage& stage, Proxy& link, const Action& meanwhile) {
  link.delay(Duration(100 + stage.draw(400)));
  const std::size_t before = link.bytes_from_clients();
  const std::size_t connections = stage.connections();
  std::this_thread::sleep_for(500ms + draw_length(stage));
  stage.checker->witness_fault("the slow link is used or given up",
                               [&] { return link.bytes_from_clients() > before || stage.connections() > connections; });
  meanwhile();
  link.delay(0ms);
}

void kill_broker(Stage& stage, const Action& meanwhile) {
  if (stage.defers) BrokerControl{stage.broker}.save_topology();
  restart(stage, stage.cluster.node(stage.draw(stage.cluster.size())), &Server::kill, meanwhile);
}

// For a while the endpoint gives these replies, and a success, at random.
void misbehave(Stage& stage, std::vector<WebReply> replies, const Action& meanwhile) {
  auto& hook = dynamic_cast<Webhook&>(*stage.recipient);
  const auto given = std::make_shared<std::atomic<std::size_t>>();
  hook.answer_with([replies = std::move(replies), given, seed = stage.random()](const WebRequest&) {
    const std::size_t number = (*given)++;
    const std::size_t choice = std::minstd_rand(seed + number * 7919)() % (replies.size() + (number == 0 ? 0 : 1));
    return choice < replies.size() ? replies[choice] : WebReply{};
  });
  stage.checker->witness_fault("a request has gone wrong", [&] { return *given > 0; });
  std::this_thread::sleep_for(draw_length(stage));
  meanwhile();
  hook.recover();
}

std::vector<Fault> endpoint_faults() {
  using enum WebReply::Manner;
  using Then = const Action&;
  return {
      {"fail requests", 6, Part::kBroker,
       [](Stage& s, Then t) { misbehave(s, {{500}, {502}, {503}, {408}, {429, kPlain, "Retry-After: 1\r\n"}}, t); }},
      {"refuse requests", 3, Part::kBroker, [](Stage& s, Then t) { misbehave(s, {{401}, {403}, {404}, {307}}, t); }},
      {"stall requests", 3, Part::kBroker,
       [](Stage& s, Then t) { misbehave(s, {{500, kSilent}, {200, kStalledBody}}, t); }},
      {"cut answers", 6, Part::kBroker, [](Stage& s, Then t) {
         misbehave(s, {{200, kCut}, {500, kCut}, {200, kEndlessHead}, {200, kEndlessBody}}, t);
       }}};
}

// They reach the broker just before or after its successor looks at the stream, or while that sends the same events.
void deliver_late(Stage& stage) {
  Proxy& link = broker_link(stage);
  link.strand();
  const std::size_t before = link.bytes_from_clients();
  stage.checker->witness_fault("messages are on their way", [&] { return link.bytes_from_clients() > before + 2000; });
  stage.end_relay(SIGKILL, 128 + SIGKILL);
  stage.relay = &stage.spawn_relay();
  stage.relay->wait_for_log("streaming from slot");
  std::this_thread::sleep_for(Duration(stage.draw(3) == 0 ? 0 : stage.draw(300)));
  link.release_stranded();
}

template <SlotMove move, Absence absence>
void administer(Stage& stage, const Action& /*meanwhile*/) {
  move_slot(stage, move, absence);
}

}  // namespace

const std::vector<Fault>& fault_kinds(const std::string& destination) {
  using enum Part;
  using Then = const Action&;
  // The slow kinds weigh least: a broker takes many seconds to boot, and a takeover or a runbook takes a few.
  static const std::vector<Fault> kinds = {
      {"kill relay", 10, kRelay, [](Stage& s, Then t) { replace_relay(s, SIGKILL, 128 + SIGKILL, t); }},
      {"stop relay", 3, kRelay, [](Stage& s, Then t) { replace_relay(s, SIGTERM, 0, t); }},
      {"freeze relay", 3, kRelay, freeze_relay},
      {"kill database", 5, kDatabase, [](Stage& s, Then t) { restart(s, s.postgres, &Server::kill, t); }},
      {"restart database", 2, kDatabase, [](Stage& s, Then t) { restart(s, s.postgres, &Server::stop, t); }},
      {"freeze database", 3, kDatabase, freeze_postgres},
      {"kill broker", 1, kBroker, kill_broker},
      {"freeze broker", 3, kBroker, [](Stage& s, Then t) { freeze(s, s.cluster.node(s.node_in_use), t); }},
      {"cut database link", 6, kDatabaseLink, [](Stage& s, Then t) { cut(s, s.to_postgres, t); }},
      {"cut destination link", 8, kBroker, [](Stage& s, Then t) { cut(s, broker_link(s), t); }},
      {"freeze database link", 2, kDatabaseLink, [](Stage& s, Then t) { freeze(s, s.to_postgres, t); }},
      {"freeze destination link", 2, kBroker, [](Stage& s, Then t) { freeze(s, broker_link(s), t); }},
      {"delay database link", 2, kDatabaseLink, [](Stage& s, Then t) { delay(s, s.to_postgres, t); }},
      {"delay destination link", 2, kBroker, [](Stage& s, Then t) { delay(s, broker_link(s), t); }},
      {"wake replaced relay", 2, kSlot, [](Stage& s, Then) { wake_after_takeover(s); }},
      {"maintain table", 5, kSlot, [](Stage& s, Then) { maintain(s); }},
      {"hide a row", 2, kSlot, [](Stage& s, Then) { hide_a_row(s); }},
      {"advance slot of stopped relay", 1, kSlot, administer<SlotMove::kAdvance, Absence::kStopped>},
      {"advance slot of cut-off relay", 1, kSlot, administer<SlotMove::kAdvance, Absence::kCutOff>},
      {"recreate slot of stopped relay", 1, kSlot, administer<SlotMove::kRecreate, Absence::kStopped>},
      {"recreate slot of cut-off relay", 1, kSlot, administer<SlotMove::kRecreate, Absence::kCutOff>},
  };
  static const std::vector<Fault> with_endpoint = [] {
    std::vector<Fault> all = endpoint_faults();
    std::ranges::copy_if(kinds, std::back_inserter(all),
                         [](const Fault& kind) { return !kind.name.ends_with(" broker"); });
    return all;
  }();
  static const std::vector<Fault> with_stream = [] {
    std::vector<Fault> all = kinds;
    all.push_back({"kill leader", 2, kBroker,
                   [](Stage& s, Then t) { restart(s, s.cluster.node(s.node_in_use), &Server::kill, t); }});
    all.push_back({"deliver a dead relay's messages late", 4, kSlot, [](Stage& s, Then) { deliver_late(s); }});
    return all;
  }();
  if (destination.ends_with("stream")) return with_stream;
  return destination == "http" ? with_endpoint : kinds;
}

}  // namespace outbox::test
