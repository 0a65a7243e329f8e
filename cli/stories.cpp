#include "cli/stories.h"

#include <algorithm>

#include "base/text.h"
#include "cdc/store/stored_row.h"

namespace outbox {
namespace {

/// The id itself, or that of its row behind a prefix. A UUID is the same in either letter case.
bool is_named_by(const std::string& id, const std::string& asked) {
  return has_form_of_uuid(asked) ? lowercase(":" + id).ends_with(lowercase(":" + asked))
                                 : (":" + id).ends_with(":" + asked);
}

void tell_of(const EventNote& note, Story& story) {
  if (story.since > note.since) return;  // it has been set aside again since
  story.state = note.kind ? replace_all(name_of(*note.kind), "scheduled", "not_yet_due") : "discarded";
  story.since = note.since;
  story.due_at = note.kind == SetAsideKind::scheduled ? note.due_at : std::nullopt;
  story.reason = note.reason;
}

}  // namespace

Stories::Key Stories::key_of(const std::optional<Transaction>& transaction, std::uint64_t ordinal,
                             const std::string& id) {
  return transaction ? Key{transaction->commit_time, transaction->commit_lsn, ordinal, ""} : Key{{}, {}, 0, id};
}

bool Stories::answers(const std::string& id) {
  bool any = false;
  for (const auto& asked : ids_) {
    if (!is_named_by(id, asked)) continue;
    answered_.insert(asked);
    any = true;
  }
  return any;
}

std::optional<Story> Stories::begin_story(const Event& event, const std::string& stored_id) {
  if (!mapping_.matches(event).value_or(false)) return std::nullopt;
  Story story{.id = stored_id.empty() ? mapping_.message_id(event) : stored_id,
              .transaction = event.transaction,
              .ordinal = event.ordinal};
  if (!ids_.empty() && !answers(story.id) && !answers(mapping_.row_id(event))) return std::nullopt;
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
  tell_of(note, *story);
  rows_.erase(mapping_.message_id(event));
  stories_[key_of(event.transaction, event.ordinal, note.message_id)] = std::move(*story);
}

void Stories::add_note(const EventNote& note) {
  notes_[key_of(note.transaction, note.ordinal, note.message_id)] = note;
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
    if (!progress_.has_gap) story.state = "waiting";
    story.reason = progress_.why_waiting;
  } else if (mapping_.is_marked(event)) {
    story.reason = "its row was inserted already marked, so it was delivered unless the relay had --skip-dispatched";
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
  for (const auto& [key, note] : notes_) {
    if (const auto known = stories_.find(key); known != stories_.end()) {
      tell_of(note, known->second);
      continue;
    }
    auto row = rows_.extract(note.message_id);
    if (!row && !answers(note.message_id)) continue;
    auto& story = stories_[key] = row ? std::move(row.mapped()) : Story{note.message_id};
    story.transaction = note.transaction;
    story.ordinal = note.ordinal;
    tell_of(note, story);
  }
  std::vector<Story> all;
  for (auto& [id, story] : rows_) {
    story.reason =
        "its row is in the table, but it is not set aside, not among the last discards, and not in " + not_in_wal;
    all.push_back(std::move(story));
  }
  for (auto& [key, story] : stories_) all.push_back(std::move(story));
  std::ranges::sort(all, {}, [](const Story& story) {
    return std::tuple{story.transaction ? story.transaction->commit_lsn : Lsn{}, story.ordinal,
                      std::string_view{story.id}};
  });
  for (const auto& id : ids_) {
    if (!answered_.contains(id))
      all.push_back(
          {.id = id,
           .reason = "no such event is in the table, set aside, among the last discards, or in " + not_in_wal});
  }
  return all;
}

}  // namespace outbox
