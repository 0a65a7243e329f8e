#include "tests/support/shop.h"

#include <filesystem>
#include <stdexcept>
#include <utility>

namespace outbox::test {
namespace {

std::string key(Gate gate) { return std::to_string(static_cast<int>(gate)); }

std::string trigger(Gate gate, const std::string& table, const std::string& timing) {
  return "CREATE CONSTRAINT TRIGGER gate_" + key(gate) + " AFTER INSERT ON " + table + " INITIALLY " + timing +
         " FOR EACH ROW EXECUTE FUNCTION pass_gate(" + key(gate) + ")";
}

}  // namespace

ShopService::ShopService(Sandbox& sandbox, std::string name, const Strings& init_flags, const Strings& arguments)
    : box(sandbox), name_(std::move(name)) {
  command_ = Strings{program(), "serve", box.postgres_url, box.amqp_url} + arguments;
  const Outcome init = box.command(Strings{"init", "--plugin", box.plugin} + init_flags);
  if (init.status != 0) throw std::runtime_error("init failed: " + init.err);
  box.sql(read_file(OUTBOX_SOURCE_DIR "/schemas/inbox.sql"));
  box.sql(read_file(OUTBOX_SOURCE_DIR "/examples/" + name_ + ".sql"));
  box.sql(
      "CREATE FUNCTION pass_gate() RETURNS trigger LANGUAGE plpgsql AS "
      "'BEGIN PERFORM pg_advisory_xact_lock_shared(TG_ARGV[0]::bigint); RETURN NULL; END'");
  box.sql(trigger(Gate::kAfterClaim, "inbox.claims", "IMMEDIATE"));
  box.sql(trigger(Gate::kCommitOfClaim, "inbox.claims", "DEFERRED"));
  box.sql(trigger(Gate::kAfterEmit, "outbox", "IMMEDIATE"));
}

// The examples are built beside the folder of the tests.
std::string ShopService::program() const {
  return std::filesystem::canonical("/proc/self/exe").parent_path().parent_path() / "examples" / name_;
}

std::size_t ShopService::count_logged(const std::string& text) const {
  std::size_t count = 0;
  for (const Process& process : instances_) count += process.count_logged(text);
  return count;
}

std::string ShopService::transcript() {
  std::string text;
  for (Process& process : instances_) text += process.report();
  return text;
}

void ShopService::close(Gate gate) { box.sql("SELECT pg_advisory_lock(" + key(gate) + ")"); }

void ShopService::open(Gate gate) { box.sql("SELECT pg_advisory_unlock(" + key(gate) + ")"); }

void ShopService::wait_until_blocked(const std::string& wait_event) {
  box.sql.wait_until("SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = '" +
                     wait_event + "'");
}

}  // namespace outbox::test
