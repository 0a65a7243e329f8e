#include "bench/stage.h"

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <map>
#include <stdexcept>
#include <utility>

#include "bench/amqp_link.h"

namespace outbox::bench {
namespace {

using namespace std::chrono_literals;

double cpu_seconds(int who) {
  rusage usage{};
  getrusage(static_cast<__rusage_who_t>(who), &usage);
  return static_cast<double>(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
         static_cast<double>(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
}

void require_success(const test::Outcome& outcome) {
  if (outcome.status != 0) throw std::runtime_error("the relay failed:\n" + outcome.err);
}

}  // namespace

Cost measure(const std::function<void()>& work) {
  const auto start = test::Clock::now();
  const double cpu = cpu_seconds(RUSAGE_THREAD);
  work();
  return {std::chrono::duration<double>{test::Clock::now() - start}.count(), cpu_seconds(RUSAGE_THREAD) - cpu};
}

Stage::Stage() : Sandbox("pgoutput", {test::Tenancy::kPrivate, test::Tenancy::kPrivate}) {
  for (const auto* setting : {"fsync = on", "autovacuum = off", "max_wal_size = '8GB'", "checkpoint_timeout = '1h'"}) {
    sql(std::string{"ALTER SYSTEM SET "} + setting);
  }
  sql("SELECT pg_reload_conf()");
  slot = "bench";
  require_success(command({"init", "--plugin", "pgoutput", "--history", "0"}));
  sql("CREATE TABLE other (n integer, note text); CREATE INDEX ON outbox (created_at)");
}

void Stage::drop_slots(const std::string& condition) {
  sql.wait_until("NOT EXISTS (SELECT FROM pg_replication_slots WHERE active)");
  sql("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE " + condition);
}

void Stage::write(const Backlog& backlog) {
  events_ = backlog.events;
  tables_.clear();
  drop_slots("true");
  sql(fmt::format("TRUNCATE outbox, other; ALTER TABLE outbox ALTER payload TYPE {} USING NULL",
                  backlog.bytea ? "bytea" : "jsonb"));
  for (const auto& each : kPlugins) sql(fmt::format("SELECT pg_create_logical_replication_slot('{0}', '{0}')", each));
  constexpr int kBytesBeforePadding = 150;
  const auto json = fmt::format(
      "jsonb_build_object('n', n, 't', 0, 'sku', 'A-1042', 'total', 1999, 'status', 'placed', 'customer', "
      "md5(n::text), "
      "'delivery_notes', rpad('', {}, md5(n::text)))",
      backlog.payload_bytes - kBytesBeforePadding);
  sql(fmt::format(R"(DO $$ BEGIN FOR low IN 1..{0} BY {1} LOOP
      SET LOCAL synchronous_commit = off;
      INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload, created_at)
        SELECT 'order', {4}, 'placed', {2}, now() + n * interval '1 us' FROM generate_series(low, least(low + {1} - 1, {0})) n;
      INSERT INTO other SELECT n, repeat('x', 100) FROM generate_series(1, {1} * {3}) n;
      COMMIT; END LOOP; END $$)",
                  backlog.events, backlog.events_per_transaction,
                  backlog.bytea ? "convert_to(" + json + "::text, 'UTF8')" : json, backlog.other_rows_per_event,
                  backlog.aggregate_id));
  sql("CHECKPOINT");  // so that no reader shares the machine with the writing of these pages
}

void Stage::init_without_schema(const Strings& flags) {
  using test::operator+;
  sql("SET client_min_messages = warning; DROP SCHEMA IF EXISTS outbox_relay CASCADE");
  require_success(spawn(Strings{"init", "--only", "postgres"} + flags).wait(10 * test::kPatience));
  // As autovacuum would. With statistics, the planner finds the relay's queries over many tables costly.
  sql("ANALYZE pg_class, pg_type, pg_namespace, pg_publication_rel");
  for (const auto& table : sql("SELECT tablename FROM pg_tables WHERE schemaname = 'outbox_relay'"))
    sql("ANALYZE outbox_relay." + table);
}

void Stage::init_afresh(const std::string& plugin_name, const Strings& flags) {
  using test::operator+;
  tables_ = flags;
  drop_slots("true");
  init_without_schema(Strings{"--plugin", plugin_name} + flags);
  sql(fmt::format("SELECT pg_copy_logical_replication_slot('bench', '{}')", plugin_name));
}

// The binary that is to read the slot records it, since two releases cannot share a schema.
void Stage::rewind(const std::string& plugin_name) {
  using test::operator+;
  drop_slots("slot_name = 'bench'");
  sql(fmt::format("SELECT pg_copy_logical_replication_slot('{}', 'bench')", plugin_name));
  init_without_schema(tables_.empty() ? Strings{"--history", "0"} : tables_);
}

void Stage::reset_queue(const std::string& type) {
  if (std::exchange(has_queue_, true)) broker.api("DELETE", "queues/" + name + "/bench");
  declare_queue("bench", "#", fmt::format(R"({{"x-queue-type": "{}"}})", type));
}

void Stage::verify_queue(std::optional<int> run_length) {
  if (depth("bench") != static_cast<std::size_t>(events_))
    throw std::runtime_error("the queue holds the wrong number of messages");
  AmqpLink consumer{broker.url(name)};
  consumer.subscribe("bench");
  const auto length = static_cast<std::uint64_t>(run_length.value_or(events_));
  std::map<std::uint64_t, std::uint64_t> received;  // by run
  for (int count = 0; count < events_; ++count) {
    const auto place = consumer.receive().first - 1;
    if (place >= static_cast<std::uint64_t>(events_) || place % length != received[place / length]++)
      throw std::runtime_error("a message is missing or out of place");
  }
}

Cost Stage::relay(const std::string& plugin_name, const std::string& broker_url, const Strings& flags) {
  using test::operator+;
  rewind(plugin_name);
  amqp_url = broker_url;
  const double cpu = cpu_seconds(RUSAGE_CHILDREN);
  std::size_t peak = 0;
  auto cost = measure([&] {
    auto& process = spawn(Strings{"run", "--drain"} + flags);
    // The kernel's high-water mark, which is gone with the process. That of getrusage() would include our own.
    for (; process.running(); std::this_thread::sleep_for(5ms)) {
      const auto status = test::read_file(fmt::format("/proc/{}/status", process.pid()));
      if (const auto at = status.find("VmHWM:"); at != std::string::npos) peak = std::stoul(status.substr(at + 6));
    }
    require_success(process.wait());
  });
  if (peak == 0) throw std::runtime_error("the relay's memory could not be read");
  cost.cpu_seconds = cpu_seconds(RUSAGE_CHILDREN) - cpu;
  cost.peak_mebibytes = static_cast<double>(peak) / 1024;
  return cost;
}

}  // namespace outbox::bench
