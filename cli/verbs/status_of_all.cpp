#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cdc/admin/fleet.h"
#include "cli/verbs/verbs.h"

namespace outbox {
namespace {

using Json = nlohmann::ordered_json;

Json summary_as_json(const SlotSummary& summary) {
  const auto& slot = summary.slot;
  const auto& stall = summary.stall;
  const auto count = [&](std::int64_t Census::* kind) {
    return summary.set_aside ? Json((*summary.set_aside).*kind) : Json{};
  };
  const bool is_read = slot && slot->holder_pid != 0;
  return {{"database", summary.database},
          {"slot", summary.name},
          {"active", is_read},
          {"holder", is_read ? Json(slot->holder) : Json{}},
          {"lag_bytes", slot ? Json(slot->lag().count) : Json{}},
          {"retained_bytes", slot ? Json(slot->retained().count) : Json{}},
          {"history_bytes", summary.history_retains.count},
          {"parked_messages", count(&Census::parked)},
          {"deferred_messages", count(&Census::deferred)},
          {"scheduled_messages", count(&Census::scheduled)},
          {"waiting_messages", count(&Census::waiting)},
          {"stall_cause", stall && !stall->only_slows ? Json(stall->cause) : Json{}},
          {"slow_cause", stall && stall->only_slows ? Json(stall->cause) : Json{}},
          {"problem", summary.problem.empty() ? Json{} : Json(summary.problem)}};
}

std::string what_waits(const SlotSummary& summary) {
  std::vector<std::string> parts;
  const auto census = summary.set_aside.value_or(Census{});
  for (const auto& [count, kind] :
       {std::pair{census.parked, "parked"}, {census.deferred, "deferred"}, {census.scheduled, "not due yet"}}) {
    if (count > 0) parts.push_back(fmt::format("{} {}", count, kind));
  }
  if (summary.stall) parts.push_back((summary.stall->only_slows ? "slow: " : "stalled: ") + summary.stall->cause);
  if (!summary.problem.empty()) parts.push_back((summary.set_aside ? "stopped: " : "unknown: ") + summary.problem);
  if (summary.problem.empty() && summary.slot && summary.slot->holder_pid == 0)
    parts.emplace_back("whatever the slot holds");
  return parts.empty() ? "nothing" : join(parts, ", ");
}

void print_table(const std::vector<SlotSummary>& summaries) {
  using Line = std::array<std::string, 6>;
  std::vector<Line> table{{"DATABASE", "SLOT", "READER", "LAG", "RETAINED", "WAITING"}};
  for (const auto& summary : summaries) {
    const auto& slot = summary.slot;
    table.push_back({summary.database, summary.name, slot && slot->holder_pid != 0 ? slot->holder : "nobody",
                     slot ? describe(slot->lag()) : "-",
                     describe(std::max(slot ? slot->retained() : Bytes{}, summary.history_retains)),
                     what_waits(summary)});
  }
  std::array<std::size_t, 5> widths{};
  for (const auto& line : table) {
    for (std::size_t column = 0; column < widths.size(); ++column)
      widths[column] = std::max(widths[column], line[column].size());
  }
  for (const auto& line : table) {
    std::string text;
    for (std::size_t column = 0; column < widths.size(); ++column)
      text += fmt::format("{:<{}}  ", line[column], widths[column]);
    say(text + line.back());
  }
}

}  // namespace

int status_of_all(const Settings& settings) {
  PgConnection sql{settings.postgres};
  const auto summaries = summarise_slots(sql);
  if (settings.json) {
    auto list = Json::array();
    for (const auto& summary : summaries) list.push_back(summary_as_json(summary));
    fmt::print("{}\n", list.dump(2, ' ', false, Json::error_handler_t::replace));
  } else {
    summaries.empty() ? say("the server has no relay slot") : print_table(summaries);
  }
  return std::ranges::any_of(summaries, &SlotSummary::has_gap) ? exit_status(Fault::gap) : 0;
}

}  // namespace outbox
