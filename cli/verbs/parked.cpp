#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cdc/slot/capture.h"
#include "cdc/source/parked_source.h"
#include "cdc/store/park_requests.h"
#include "cdc/store/set_aside.h"
#include "cdc/store/set_aside_table.h"
#include "cli/settings/values.h"
#include "cli/verbs/resend.h"
#include "cli/verbs/verbs.h"

namespace outbox {
namespace {

using Json = nlohmann::ordered_json;

enum class Action { list, add, retry, discard };

/// The entries of all the slot's tables are meant, unless the command line chooses some.
TableChoice choice_of(const Settings& settings) {
  return settings.chooses_tables ? TableChoice::some : TableChoice::every;
}

/// Each entry is printed as it arrives, so the array is put together by hand.
void list_entries(PgConnection& sql, const EntrySelection& selection, bool as_json) {
  bool any = false;
  for_each_entry(sql, selection, [&](const SetAsideEntry& entry) {
    const auto time = format_time(entry.set_aside_at);
    const bool first = !std::exchange(any, true);
    const auto waits = entry.waits_for.empty() ? "" : fmt::format("; it waits for {}", shell_word(entry.waits_for));
    if (!as_json) return say(fmt::format("{}  {}  {}{}", time, shell_word(entry.message_id), entry.reason, waits));
    const Json item{{"entry", entry.entry},
                    {"message_id", entry.message_id},
                    {"reason", entry.reason},
                    {name_of(selection.kind) + "_at", time},
                    {"commit_lsn", entry.commit_lsn == Lsn{} ? Json{} : Json(entry.commit_lsn.str())},
                    {"waits_for", entry.waits_for.empty() ? Json{} : Json(entry.waits_for)}};
    fmt::print("{}\n  {}", first ? "[" : ",",
               replace_all(item.dump(2, ' ', false, Json::error_handler_t::replace), "\n", "\n  "));
  });
  if (as_json) fmt::print("{}\n", any ? "\n]" : "[]");
  if (!as_json && !any) say(fmt::format("no {} messages", name_of(selection.kind)));
}

void retry(const Settings& given, PgConnection& sql, const EntrySelection& selection,
           const std::vector<std::int64_t>& chosen) {
  auto settings = for_sending_again(given);
  settings.mapping.matches.clear();  // they have chosen the entries
  const auto kind = selection.kind;
  // Without clean-up a retry needs no outbox table, which may be long gone.
  const auto capture = settings.capture(choice_of(settings));
  const auto tables = settings.cleanup.is_on() ? require_tables(sql, capture) : list_tables(sql, capture);
  require_cleanup(sql, settings.cleanup, tables);
  const auto entries = entries_in_turn(sql, selection, chosen);
  const auto source = make_parked_source(settings.postgres, capture, kind, entries,
                                         for_mapping(tables, find_record(sql, settings.slot)));
  const auto counts = resend(
      settings, {"parked retry",
                 *source,
                 [&](const Progress& progress) {
                   return static_cast<double>(progress.counts.confirmed) / static_cast<double>(entries.size() + 1);
                 },
                 [&](const Progress&) { return "the ids that " + suggest_listing(kind) + " still shows"; },
                 {},
                 nullptr,
                 capture.choice});
  const auto out_of_turn = chosen.size() - entries.size();
  if (counts.parked > 0) {
    throw Error{Fault::temporary, fmt::format("{} messages are still {}", counts.parked + out_of_turn, name_of(kind)),
                "mend the cause, correct the entries, or discard them; see docs/parking.md"};
  }
  if (out_of_turn > 0) {
    throw Error{Fault::temporary,
                fmt::format("{} messages were not sent, since each waits for an earlier event of its key", out_of_turn),
                suggest_listing(kind) + " shows which; retry those too, or discard them"};
  }
}

void discard(PgConnection& sql, const EntrySelection& selection, std::span<const std::int64_t> entries) {
  constexpr std::size_t kMostInOneStatement = 10'000;
  for (auto rest = entries; !rest.empty(); rest = rest.subspan(std::min(rest.size(), kMostInOneStatement))) {
    std::vector<SetAsideRef> some;
    for (const auto entry : rest.first(std::min(rest.size(), kMostInOneStatement))) some.push_back({entry});
    discard_entries(sql, selection.slot, some);
  }
  say(fmt::format("discarded {} {} messages", entries.size(), name_of(selection.kind)));
}

void require_clear_request(const Settings& settings, Action action, std::span<const std::string> ids) {
  const bool has_matches = !settings.mapping.matches.empty();
  if (action == Action::add && (ids.size() != 1 || settings.resend.set_aside_kind == SetAsideKind::deferred)) {
    throw Error{Fault::config, "parked add needs one message id, and takes no --deferred",
                "`status` and the relay's log give the id of the held message"};
  }
  // A script whose list of ids came out empty must not discard everything.
  const bool is_clear = ids.empty() ? settings.all || has_matches : !settings.all;
  if ((action == Action::retry || action == Action::discard) && !is_clear) {
    throw Error{Fault::config,
                fmt::format("parked {} needs either message ids or --all, or else --match", settings.operands.front()),
                suggest_listing(settings.resend.set_aside_kind) + " shows the ids"};
  }
  // Whoever gives it believes that it narrows the selection.
  if (action == Action::discard && !settings.mapping.to_queues.empty())
    throw Error{Fault::config, "parked discard takes no --to-queue", "choose the entries with --match"};
}

}  // namespace

int parked(const Settings& settings) {
  if (settings.operands.empty())
    throw Error{Fault::config, "parked needs an action", "give list, add, retry or discard"};
  const auto action = values::choice<Action>(
      settings.operands.front(),
      {{"list", Action::list}, {"add", Action::add}, {"retry", Action::retry}, {"discard", Action::discard}});
  const auto ids = std::span{settings.operands}.subspan(1);
  require_clear_request(settings, action, ids);

  PgConnection sql{settings.postgres};
  require_access_to_entries(sql, settings.slot);
  if (action == Action::add) {
    request_parking(sql, settings.slot, ids.front(), settings.timeout());
    say("parked message " + shell_word(ids.front()));
    return 0;
  }

  auto mapping = settings.make_mapping();
  EntrySelection selection{settings.resend.set_aside_kind, settings.slot, ids};
  if (!settings.mapping.matches.empty() || settings.chooses_tables) {
    const auto capture = settings.capture(choice_of(settings));
    auto tables = list_tables(sql, capture);
    require_some_table(capture, tables);
    // The table shows a mistyped name, which would otherwise just match nothing.
    if (!settings.mapping.matches.empty() && std::ranges::any_of(tables, &CapturedTable::is_read))
      map_tables(sql, capture, tables);
    mapping.accept(for_mapping(tables, find_record(sql, settings.slot)));
    selection.matches = [&](const Event& event) { return mapping.matches(event).value_or(false); };
  }
  if (action == Action::list) {
    list_entries(sql, selection, settings.json);
    return 0;
  }
  std::vector<std::int64_t> entries;
  for_each_entry(sql, selection, [&](const SetAsideEntry& entry) { entries.push_back(entry.entry); });
  action == Action::retry ? retry(settings, sql, selection, entries) : discard(sql, selection, entries);
  return 0;
}

}  // namespace outbox
