#include "cli/stories.h"

#include <algorithm>

#include "cdc/store/stored_row.h"

namespace outbox {
namespace {

/// The id itself, or that of its row behind a prefix.
bool is_named_by(const std::string& message_id, const std::string& asked) {
  return message_id == asked || message_id.ends_with(":" + asked);
}

void tell_of_discard(const EventNote& note, Story& story) {
  if (story.since > note.since) return;  // it has been set aside again since
  story.state = "discarded";
  story.since = note.since;
  story.due_at.reset();
  story.reason = note.reason;
}

}  // namespace

Stories::Key Stories::key_of(const std::optional<Transaction>& transaction, std::uint64_t ordinal,
                             const std::string& id) {
  return transaction ? Key{transaction->commit_time, transaction->commit_lsn, ordinal, ""} : Key{{}, {}, 0, id};
}

bool Stories::is_asked_for(const std::string& id) const {
  return std::ranges::any_of(ids_, [&](const std::string& asked) { return is_named_by(id, asked); });
}

std::optional<Story> Stories::begin_story(const Event& event, const std::string& stored_id) {
  if (!mapping_.matches(event).value_or(false)) return std::nullopt;
  Story story{.id = stored_id.empty() ? mapping_.message_id(event) : stored_id,
              .transaction = event.transaction,
              .ordinal = event.ordinal};
  if (!ids_.empty() && !is_asked_for(story.id) && std::ranges::count(ids_, mapping_.row_id(event)) == 0)
    return std::nullopt;
  if (const auto table = tables_.find(event.row.table); table != tables_.end() && event.from_table)
    story.table = table->second.label;
  story.routing_key = mapping_.routing_key(event);
  return story;
}

void Stories::add_row(const Event& event) {
  if (auto story = begin_story(event)) rows_.try_emplace(story->id, std::move(*story));
}

void Stories::add_set_aside(const Event& event, const EventNote& note) {
  auto story = begin_story(event, note.message_id);
  if (!story) return;
  const auto kind = event.set_aside->placement.kind;
  story->state = kind == SetAsideKind::scheduled ? "not_yet_due" : name_of(kind);
  story->since = note.since;
  if (kind == SetAsideKind::scheduled) story->due_at = note.due_at;
  story->reason = note.reason;
  rows_.erase(mapping_.message_id(event));
  stories_[key_of(event.transaction, event.ordinal, note.message_id)] = std::move(*story);
}

void Stories::add_discard(const EventNote& note) {
  discards_[key_of(note.transaction, note.ordinal, note.message_id)] = note;
}

void Stories::add_from_wal(const Event& event) {
  auto story = begin_story(event);
  if (!story) return;
  rows_.erase(story->id);
  judge_by_progress(event, *story);
  stories_.try_emplace(key_of(event.transaction, event.ordinal, story->id), std::move(*story));
}

void Stories::judge_by_progress(const Event& event, Story& story) {
  const auto commit = event.transaction.value().commit_lsn;
  if (!progress_.settled.covers(commit, event.ordinal)) {
    story.state = "waiting";
    story.reason = progress_.why_waiting;
  } else if (mapping_.is_skipped(event)) {
    story.state = "discarded";
    story.reason = "its row was inserted already marked, and --skip-dispatched passes over those";
  } else if (commit < progress_.accounted_from) {
    story.reason =
        "the slot has passed it and it is not set aside, but the record tells what was delivered only from LSN " +
        progress_.accounted_from.str();
  } else {
    story.state = "delivered";
    story.reason = "the destination has confirmed it";
  }
}

std::vector<Story> Stories::finish(const std::string& not_in_wal) && {
  for (const auto& [key, note] : discards_) {
    if (const auto known = stories_.find(key); known != stories_.end()) {
      tell_of_discard(note, known->second);
      continue;
    }
    auto row = rows_.extract(note.message_id);
    if (!row && !is_asked_for(note.message_id)) continue;
    auto& story = stories_[key] = row ? std::move(row.mapped()) : Story{note.message_id};
    story.transaction = note.transaction;
    story.ordinal = note.ordinal;
    tell_of_discard(note, story);
  }
  std::vector<Story> all;
  for (auto& [id, story] : rows_) {
    story.reason =
        "its row is in the table, but it is not set aside, not among the last discards, and not in " + not_in_wal;
    all.push_back(std::move(story));
  }
  for (auto& [key, story] : stories_) all.push_back(std::move(story));
  std::ranges::stable_sort(all, {}, [](const Story& story) {
    return std::pair{story.transaction ? story.transaction->commit_lsn : Lsn{}, story.ordinal};
  });
  for (const auto& id : ids_) {
    if (std::ranges::none_of(all, [&](const Story& story) { return story.id.ends_with(id); }))
      all.push_back(
          {.id = id,
           .reason = "no such event is in the table, set aside, among the last discards, or in " + not_in_wal});
  }
  return all;
}

}  // namespace outbox
