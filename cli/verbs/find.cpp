#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cdc/admin/status.h"
#include "cdc/record/position_record.h"
#include "cdc/slot/position_check.h"
#include "cdc/slot/requirements.h"
#include "cdc/store/set_aside.h"
#include "cli/stories.h"
#include "cli/verbs/verbs.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

using Json = nlohmann::ordered_json;

std::string why_events_wait(PgConnection& sql, const SlotRecord& record) {
  if (!record.noticed_gap.empty()) throw Error{Fault::gap, "the relay has stopped at a gap: " + record.noticed_gap};
  const auto slot = require_slot(sql, record.slot);
  std::ignore = require_unmoved(sql, slot, true);
  if (const auto stall = find_stall(sql, slot)) return stall->cause;
  return slot.holder_pid == 0 ? "no relay reads the slot" : "the relay is running, and has not got past it yet";
}

SlotProgress read_progress(PgConnection& sql, const SlotRecord& record) {
  SlotProgress progress;
  try {
    progress.why_waiting = why_events_wait(sql, record);
  } catch (const Error& error) {
    if (sql.broken()) throw;
    progress = {.why_waiting = error.cause(), .has_gap = error.fault() == Fault::gap};
  }
  const auto position = find_position(sql, record.slot);
  if (position && position->lineage != Lineage::foreign) progress.settled = position->position;
  return progress;
}

/// What a message's id may be in its table: itself, or what follows a prefix.
std::vector<std::string> row_ids_for(const Settings& settings, const OutboxTable& table) {
  std::vector<std::string> ids = settings.operands;
  const auto configs = settings.mapping_configs();
  for (std::string_view id : settings.operands) {
    for (const auto& prefix : {configs.of(table.section).id_prefix, table.id_prefix}) {
      if (!prefix.empty() && id.starts_with(prefix)) ids.emplace_back(id = id.substr(prefix.size()));
    }
  }
  return ids;
}

void for_each_event(Source& source, Mapping& mapping, Duration patience,
                    const std::function<void(const Event&)>& each) {
  Position passed;
  auto state = SourceState::connecting;
  for (auto deadline = Clock::now() + patience; Clock::now() < deadline + source.time_in_audits();) {
    const auto before = std::exchange(state, source.tend(Clock::now(), passed));
    if (state == SourceState::streaming && before != state) mapping.accept(source.tables());
    // Between two turns, the connection is kept alive.
    bool has_more = state == SourceState::streaming;
    for (int step = 0; has_more && step < 1000; ++step) {
      const auto item = source.next();
      if (std::holds_alternative<Exhausted>(item)) return;
      if (const auto* event = std::get_if<Event>(&item)) each(*event);
      if (const auto* checkpoint = std::get_if<Checkpoint>(&item)) passed.lsn = checkpoint->lsn;
      has_more = !std::holds_alternative<NothingYet>(item);
      if (has_more) deadline = Clock::now() + patience;
    }
    if (has_more) continue;
    Wait wait;
    wait.until(Clock::now() + 1s);
    source.watch(wait, true);
    wait.sleep();
  }
  throw Error{Fault::temporary, "PostgreSQL sent nothing for " + describe(patience)};
}

/// Gives the words for what it has read.
std::string search_history(const Settings& settings, PgConnection& sql, const CaptureConfig& capture, Mapping& mapping,
                           Stories& stories) {
  const auto reach = find_reach(sql, capture);
  const auto source = make_replay_source(sql.server(), settings.check_interval, capture, {}, {.only_looks = true},
                                         std::make_shared<ReplayPlan>());
  for_each_event(*source, mapping, settings.timeout(), [&](const Event& event) { stories.add_from_wal(event); });
  return "the history, which reaches back to " + (reach.time ? format_time(*reach.time) : "LSN " + reach.lsn.str());
}

Json story_as_json(const Story& story) {
  const auto time = [](const std::optional<Timestamp>& when) { return when ? Json(format_time(*when)) : Json{}; };
  const auto& commit = story.transaction;
  return {{"id", story.id},
          {"table", story.table.empty() ? Json{} : Json(story.table)},
          {"commit_time", commit ? Json(format_time(commit->commit_time)) : Json{}},
          {"commit_lsn", commit ? Json(commit->commit_lsn.str()) : Json{}},
          {"routing_key", story.routing_key ? Json(*story.routing_key) : Json{}},
          {"state", story.state},
          {"since", time(story.since)},
          {"due_at", time(story.due_at)},
          {"reason", story.reason}};
}

void print_story(const Story& story) {
  const auto line = [](std::string_view label, const std::string& value) {
    say(fmt::format("  {:<13}{}", label, value));
  };
  const auto& commit = story.transaction;
  say(shell_word(story.id));
  if (!story.table.empty()) line("table", story.table);
  line("committed",
       commit ? fmt::format("{} at LSN {}", format_time(commit->commit_time), commit->commit_lsn.str()) : "unknown");
  if (story.routing_key) line("routing key", *story.routing_key);
  line("state", replace_all(story.state, "_", " ") + (story.since ? " since " + format_time(*story.since) : ""));
  story.due_at ? line("due", format_time(*story.due_at)) : line("why", story.reason);
}

}  // namespace

int find(const Settings& settings) {
  const auto& ids = settings.operands;
  if ((ids.empty() && settings.mapping.matches.empty()) || std::ranges::any_of(ids, &std::string::empty))
    throw Error{Fault::config, "find needs an event's id, or --match", "for example, find --match aggregate_id=42"};
  PgConnection sql{settings.postgres};
  require_access_to_entries(sql, settings.slot);
  const auto record = require_record(sql, settings.slot);
  auto capture = settings.capture(settings.chooses_tables ? TableChoice::some : TableChoice::every);
  capture.publication = record.publication;
  capture.message_prefix = record.message_prefix;
  const auto tables = require_tables(sql, capture);
  require_some_table(capture, tables);
  const auto outbox_tables = for_mapping(tables, record);
  auto mapping = settings.make_mapping();
  mapping.accept(outbox_tables);

  // One place that cannot be read leaves the others worth reading.
  std::vector<std::string> unread;
  const auto attempt = [&](const std::string& place, const std::function<void()>& search) {
    try {
      search();
    } catch (const Error& error) {
      if (sql.broken()) throw;
      unread.push_back(fmt::format("{} could not be searched: {}", place, error.cause()));
    }
  };
  Stories stories{mapping, outbox_tables, ids};
  for (const auto& table : tables) {
    if (!table.is_read() || table.mapped.id.empty())
      continue;  // without an id column, a row cannot be told from another
    attempt("table " + table.table.name.str(), [&] {
      for_each_matching_row(sql, table, row_ids_for(settings, table.outbox),
                            [&](const Event& event) { stories.add_row(event); });
    });
  }
  auto progress = read_progress(sql, record);
  for_each_set_aside(sql, settings.slot, ids,
                     [&](const Event& event, const EventNote& note) { stories.add_set_aside(event, note); });
  for_each_note(sql, settings.slot, [&](const EventNote& note) { stories.add_note(note); });
  progress.accounted_from = require_record(sql, settings.slot).accounted_from;  // a discard may have pushed another out
  stories.set_progress(std::move(progress));
  std::string history = "any history that can be read";
  attempt("the history", [&] { history = search_history(settings, sql, capture, mapping, stories); });

  const auto all = std::move(stories).finish(history);
  if (settings.json) {
    auto events = Json::array();
    for (const auto& story : all) events.push_back(story_as_json(story));
    fmt::print("{}\n",
               Json{{"events", events}, {"unsearched", unread}}.dump(2, ' ', false, Json::error_handler_t::replace));
    return 0;
  }
  for (const auto& story : all) print_story(story);
  if (all.empty()) say("no such event is in the table, set aside, or in " + history);
  if (!unread.empty())
    log::warning("{}{}", unread.front(),
                 unread.size() > 1 ? fmt::format(" (and {} more places)", unread.size() - 1) : "");
  return 0;
}

}  // namespace outbox
