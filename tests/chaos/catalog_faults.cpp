#include "tests/chaos/catalog_faults.h"

#include <csignal>

namespace outbox::test {
namespace {

// It waits for the relay's clean-up and the writers, which may hold other tables.
const std::string kAlone = "BEGIN; LOCK TABLE outbox; ";

std::string insert_into(const std::string& table) {
  return "INSERT INTO " + table +
         " (aggregate_type, aggregate_id, event_type) VALUES ('order', 1, 'hidden'); DELETE FROM " + table +
         " WHERE event_type = 'hidden'; ";
}

void require_status(int status, const Outcome& outcome, const std::string& what) {
  if (outcome.status != status)
    throw std::runtime_error(what + " exited with " + std::to_string(outcome.status) + ": " + outcome.err);
}

}  // namespace

void maintain(Stage& stage) {
  const std::string owner = stage.plugin == "wal2json" ? "ALTER TABLE outbox" : "ALTER PUBLICATION " + stage.slot;
  const Strings chores = {
      owner + " OWNER TO pg_monitor; " + owner + " OWNER TO admin",
      "GRANT USAGE ON SCHEMA public TO pg_monitor; GRANT USAGE ON TYPE outbox TO pg_monitor",
      "VACUUM FULL outbox",
      "ALTER TABLE outbox ADD chance float DEFAULT random(); ALTER TABLE outbox DROP chance",
      kAlone + "ALTER TABLE outbox RENAME TO aside; ALTER TABLE aside RENAME TO outbox; COMMIT",
      "BEGIN; CREATE INDEX by_key ON outbox (aggregate_id); SELECT pg_sleep(1); COMMIT; DROP INDEX by_key",
      "SELECT pg_logical_emit_message(true, 'outbox_relay', 'tables of slot " + stage.slot + "')"};
  const bool is_stopped = stage.draw(2) == 0;
  if (is_stopped) stage.end_relay(SIGTERM, 0);
  stage.sql(chores.at(stage.draw(chores.size())));
  const std::string done = stage.wal_lsn();
  if (is_stopped) stage.relay = &stage.spawn_relay();
  stage.checker->witness_fault("the slot passes the maintenance", [&] { return stage.has_passed(done); });
}

void hide_a_row(Stage& stage) {
  require_status(3, stage.psql("ALTER TABLE outbox SET UNLOGGED"), "SET UNLOGGED");
  const std::string publish = "ALTER PUBLICATION " + stage.slot + " SET (publish = ";
  // PostgreSQL remembers only the first heir until the next ANALYZE. Another writer's row must not meet the change.
  const Strings ways = {
      "ANALYZE outbox; CREATE TABLE heir () INHERITS (outbox); " + insert_into("heir") + "DROP TABLE heir; ",
      stage.plugin == "wal2json"
          ? "ALTER TABLE outbox RENAME TO aside; " + insert_into("aside") + "ALTER TABLE aside RENAME TO outbox; "
          : publish + "'truncate'); " + insert_into("outbox") + publish + "'insert'); "};
  const bool is_stopped = stage.draw(2) == 0;
  if (is_stopped) stage.end_relay(SIGTERM, 0);
  stage.sql(kAlone + "ALTER TABLE outbox SET (autovacuum_enabled = off); " + ways.at(stage.draw(ways.size())) +
            "COMMIT");
  const std::string done = stage.wal_lsn();
  if (is_stopped) stage.relay = &stage.spawn_relay();
  stage.checker->witness_fault("the relay stops at the gap", [&] {
    if (stage.confirmed_lsn() > parse_lsn(done)) throw std::runtime_error("the slot passed a row that was hidden");
    return !stage.relay->running();
  });
  require_status(3, stage.relay->wait(), "at a gap, the relay");
  require_status(0, stage.command(Strings{"init", "--only", "postgres", "--accept-gap"} + stage.table_flags), "init");
  stage.relay = &stage.spawn_relay();
}

}  // namespace outbox::test
