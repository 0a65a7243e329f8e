#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cdc/admin/check.h"
#include "cli/verbs/verbs.h"

namespace outbox {
namespace {

using Json = nlohmann::ordered_json;
using enum Finding::Status;

std::string_view label_of(Finding::Status status) {
  if (status == ok) return "ok";
  return status == warning ? "warning" : "FAILED";
}

}  // namespace

int check(const Settings& settings) {
  Findings findings;
  check_database(settings.postgres, settings.capture(), settings.store_needs(), settings.history, findings);
  settings.make_destination(settings.destination_record(RecordAccess::read))->check(findings);

  int result = 0;
  auto list = Json::array();
  for (const auto& finding : findings) {
    // The gravest wins: a gap, then configuration, then what may pass.
    if (finding.status == failed) result = std::max(result, exit_status(finding.fault));
    list.push_back({{"check", finding.check},
                    {"status", lowercase(label_of(finding.status))},
                    {"cause", finding.cause},
                    {"fix", finding.status == ok ? Json{} : Json(finding.fix)}});
    if (settings.json) continue;
    say(fmt::format("{:<8} {:<20} {}", label_of(finding.status), finding.check, finding.cause));
    if (finding.status != ok) say(fmt::format("{:>29} {}", "fix:", finding.fix));
  }
  if (settings.json) {
    fmt::print("{}\n",
               Json{{"ok", result == 0}, {"findings", list}}.dump(2, ' ', false, Json::error_handler_t::replace));
  }
  return result;
}

}  // namespace outbox
