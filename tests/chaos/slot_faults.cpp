#include "tests/chaos/slot_faults.h"

#include <csignal>
#include <utility>

namespace outbox::test {
namespace {

constexpr const char* kStandingBy = "waiting as a standby";
constexpr int kGapStatus = 3;

// The timeout is short only for this moment, or every longer freeze in the run would end in a lost stream.
void let_wal_sender_time_out(Stage& stage) {
  const std::string sender = stage.sql.value(stage.slot_query("active_pid"));
  stage.sql("ALTER SYSTEM SET wal_sender_timeout = '500ms'");
  stage.sql("SELECT pg_reload_conf()");
  wait_until("the WAL sender gives up", [&] { return stage.sql.value(stage.slot_query("active_pid")) != sender; });
  stage.sql("ALTER SYSTEM RESET wal_sender_timeout");
  stage.sql("SELECT pg_reload_conf()");
}

// The arguments of the replay that the last line of `log` asks for.
Strings advised_replay(const std::string& log) {
  const std::string advice = after_last("`outbox-relay replay ", lines(log).back());
  return Strings{"replay"} + suggested_words(advice.substr(0, advice.find('`')));
}

void run_step(Stage& stage, const Strings& arguments) {
  const int status = stage.command(arguments).status;
  if (status != 0)
    throw std::runtime_error("the runbook's " + arguments.front() + " exited with " + std::to_string(status));
}

void follow_runbook(Stage& stage, const std::string& log) {
  const Strings replay = advised_replay(log);
  const std::string slot = std::exchange(stage.slot, "");  // the advice has to name the slot itself
  run_step(stage, replay + stage.policy_flags);
  stage.slot = slot;
  run_step(stage, Strings{"init", "--plugin", stage.plugin, "--accept-gap"} + stage.table_flags);
  stage.relay = &stage.spawn_relay();
}

}  // namespace

void wake_after_takeover(Stage& stage) {
  Process* other = &stage.spawn_relay();
  other->wait_for_log(kStandingBy);
  const std::size_t stood_by = stage.relay->count_logged(kStandingBy);
  stage.relay->signal(SIGSTOP);
  let_wal_sender_time_out(stage);
  std::swap(stage.relay, other);
  stage.wait_for_recovery();

  // It wakes with events in its socket that the new relay has delivered, and a position that is out of date.
  other->signal(SIGCONT);
  stage.checker->witness_fault("the woken relay stands by", [&] {
    if (!other->running()) throw std::runtime_error("the woken relay exited");
    return other->count_logged(kStandingBy) > stood_by;
  });
  if (stage.draw(2) == 0) std::swap(stage.relay, other);
  stage.end_relay(SIGTERM, 0);
  stage.relay = other;
}

void move_slot(Stage& stage, SlotMove move, Absence absence) {
  if (absence == Absence::kStopped) {
    stage.end_relay(SIGTERM, 0);
  } else {
    stage.to_postgres.refuse(true);
    stage.to_postgres.cut();
  }
  stage.sql.wait_until(stage.slot_query("NOT active"));
  stage.checker->wait_for_commits(30);
  if (move == SlotMove::kAdvance) {
    stage.sql(stage.slot_query("pg_replication_slot_advance(slot_name, pg_current_wal_lsn())"));
  } else {
    stage.drop_slot(stage.slot);
    stage.sql("SELECT pg_create_logical_replication_slot('" + stage.slot + "', '" + stage.plugin + "')");
  }
  const std::uint64_t moved_to = stage.confirmed_lsn();

  stage.to_postgres.refuse(false);
  if (absence == Absence::kStopped) stage.relay = &stage.spawn_relay();
  stage.checker->witness_fault("the relay stops at the gap", [&] {
    if (stage.confirmed_lsn() > moved_to) throw std::runtime_error("the relay went on although its slot was moved");
    return !stage.relay->running();
  });
  const Outcome outcome = stage.relay->wait();
  if (outcome.status != kGapStatus)
    throw std::runtime_error("a gap made the relay exit with " + std::to_string(outcome.status));
  follow_runbook(stage, outcome.err);
}

}  // namespace outbox::test
