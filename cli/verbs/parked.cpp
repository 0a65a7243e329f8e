#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cdc/slot/requirements.h"
#include "cdc/source/parked_source.h"
#include "cdc/store/parked_table.h"
#include "cli/settings/values.h"
#include "cli/verbs/resend.h"
#include "cli/verbs/verbs.h"

namespace outbox {
namespace {

using Json = nlohmann::ordered_json;

enum class Action { list, add, retry, discard };

void print(const std::vector<ParkedEntry>& entries, bool as_json) {
  auto array = Json::array();
  for (const auto& entry : entries) {
    if (!as_json)
      say(fmt::format("{}  {}  {}", format_time(entry.parked_at), shell_word(entry.message_id), entry.reason));
    array.push_back({{"entry", entry.entry},
                     {"message_id", entry.message_id},
                     {"reason", entry.reason},
                     {"parked_at", format_time(entry.parked_at)},
                     {"commit_lsn", entry.commit_lsn == Lsn{} ? Json{} : Json(entry.commit_lsn.str())}});
  }
  if (as_json) fmt::print("{}\n", array.dump(2, ' ', false, Json::error_handler_t::replace));
  if (!as_json && entries.empty()) say("no parked messages");
}

void retry(Settings settings, PgConnection& sql, const std::vector<std::int64_t>& entries) {
  // Without clean-up a retry needs no outbox table, which may be long gone.
  const auto table = settings.cleanup.is_on() ? require_table(sql, settings.capture()) : MappedTable{};
  require_store(sql, {settings.cleanup}, settings.slot, table);
  // An entry leaves the table by a confirm or by `discard`. One that fails again stays, and the others go on.
  settings.pipeline.on_invalid = settings.pipeline.on_unroutable =
      settings.pipeline.window.strict_order ? Policy::hold : Policy::park;
  const auto source = make_parked_source(settings.postgres, entries, table.columns.layout);
  const auto counts = resend(
      settings, {"parked retry", *source,
                 [&](const Progress& progress) {
                   return static_cast<double>(progress.counts.confirmed) / static_cast<double>(entries.size() + 1);
                 },
                 [](const Progress&) { return "the ids that `outbox-relay parked list` still shows"; }});
  if (counts.parked > 0) {
    throw Error{Fault::temporary, fmt::format("{} messages are still parked", counts.parked),
                "mend the cause, correct the entries, or discard them; see docs/parking.md"};
  }
}

}  // namespace

int parked(const Settings& settings) {
  if (settings.operands.empty())
    throw Error{Fault::config, "parked needs an action", "give list, add, retry or discard"};
  const auto& word = settings.operands.front();
  const auto action = values::choice<Action>(
      word, {{"list", Action::list}, {"add", Action::add}, {"retry", Action::retry}, {"discard", Action::discard}});
  const auto ids = std::span{settings.operands}.subspan(1);
  if (action == Action::add && ids.size() != 1) {
    throw Error{Fault::config, "parked add needs one message id",
                "the relay's log line about the held message gives it"};
  }
  // A script whose list of ids came out empty must not discard everything.
  if ((action == Action::retry || action == Action::discard) && ids.empty() != settings.resend.all) {
    throw Error{Fault::config, fmt::format("parked {} needs either message ids or --all", word),
                "`outbox-relay parked list` shows the ids"};
  }

  PgConnection sql{settings.postgres};
  const ParkedTable table{sql, settings.slot};
  table.require_access();
  if (action == Action::add) {
    table.request(ids.front(), settings.timeout());
    say("parked message " + shell_word(ids.front()));
    return 0;
  }
  const auto entries = table.list(ids);
  std::vector<std::int64_t> numbers;
  numbers.reserve(entries.size());
  for (const auto& entry : entries) numbers.push_back(entry.entry);
  if (action == Action::list) {
    print(entries, settings.json);
  } else if (action == Action::retry) {
    retry(settings, sql, numbers);
  } else {
    table.remove(numbers);
    say(fmt::format("discarded {} parked messages", numbers.size()));
  }
  return 0;
}

}  // namespace outbox
