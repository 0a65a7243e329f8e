#include "cdc/admin/preview.h"

#include <fmt/core.h>

#include "cdc/slot/history.h"

namespace outbox {
namespace {

/// For a step whose condition can be tested only once the slot has its record.
void preview_recorded_step(PgConnection& sql, const SetupStep& step, const Report& report) {
  using enum SetupStep::Kind;
  if (step.kind == privileges) {
    const auto changes = sql.query("SELECT outbox_relay.privilege_changes() AS change");
    for (int row = 0; row < changes.size(); ++row) report("would run " + changes.text("change", row));
  } else if (step.kind == joining || step.kind == guarding) {
    const auto tables = sql.query(step.for_each_table);
    if (tables.empty()) return;
    report(fmt::format("would add {} to {}",
                       table_and_more(tables.text("name"), static_cast<std::size_t>(tables.size())), step.object));
  } else if (sql.holds(step.is_missing)) {
    report("would update " + step.object);
  }
}

std::string foretell_history(PgConnection& sql, const SetupPlan& plan, const SetupStep& step, const Diagnosis& found) {
  const auto old = find_history(sql, plan.config.slot);
  if (old && !old->lost && found.coverage == Coverage::complete) return step.object + " exists";
  return fmt::format("would {} {}, for replay", old ? "replace" : "create", step.object);
}

}  // namespace

void preview_plan(PgConnection& sql, const SetupPlan& plan, const Diagnosis& found, const std::string& why_plugin,
                  const Report& report) {
  using enum SetupStep::Kind;
  const bool has_record = find_record(sql, plan.config.slot).has_value();
  for (const auto& step : plan.steps()) {
    switch (step.kind) {
      case migration:
      case table:
      case publishing: break;  // the record's line covers that
      case publication:
        report(sql.holds(step.is_missing) ? "would create " + step.object : step.object + " exists");
        break;
      case slot:
        report(found.keeps_slot()
                   ? fmt::format("{} exists ({})", step.object, name_of(plan.plugin))
                   : fmt::format("would create {} with {}, {}", step.object, name_of(plan.plugin), why_plugin));
        break;
      case record:
        if (!has_record) report("would make " + step.object + ", with the tables that --table selects");
        if (has_record && plan.accept_gap) report("would renew " + step.object);
        break;
      case history: report(foretell_history(sql, plan, step, found)); break;
      case widening:
      case wildcards:
      case joining:
      case guarding:
      case privileges:
        if (has_record) preview_recorded_step(sql, step, report);
        break;
    }
  }
}

}  // namespace outbox
