#include "relay/set_aside_keys.h"

#include <algorithm>
#include <utility>

namespace outbox {
namespace {

/// The index may be this much larger than twice the table.
constexpr std::size_t kMostStaleKeys = 100'000;

bool joins_a_line(const Addition& addition) {
  return addition.key && addition.placement.kind != SetAsideKind::scheduled;
}

}  // namespace

void SetAsideKeys::note(OrderingKey key, Route route, Placement placement) {
  index_.add(key, route, placement.is_unwanted);
  ++unwritten_[key];
}

void SetAsideKeys::admit(const Addition& addition) {
  if (joins_a_line(addition)) note(*addition.key, addition.route, addition.placement);
}

void SetAsideKeys::admit(const Revision& revision) {
  if (revision.was.key) note(*revision.was.key, revision.was.route, revision.placement);
}

void SetAsideKeys::add_work(SetAsideWork& work) {
  work.reload = needs_reload_;
  auto& [written, about] = asked_.emplace();
  for (const auto& addition : work.additions) {
    if (joins_a_line(addition)) written.push_back(*addition.key);
  }
  for (const auto& revision : work.revisions) {
    if (revision.was.key) written.push_back(*revision.was.key);
  }
  about = written;
  for (const auto& removal : work.removals) {
    if (removal.key) about.push_back(*removal.key);
  }
  std::ranges::sort(about);
  about.erase(std::ranges::unique(about).begin(), about.end());
  work.keys_to_ask_about = about;
}

void SetAsideKeys::absorb(SetAsideAnswer* answer) {
  const auto asked = std::exchange(asked_, {});
  if (!asked || answer == nullptr) return;  // without one, the batch was begun for an earlier stream
  is_loaded_ = true;
  for (const auto key : asked->written) {
    if (--unwritten_[key] == 0) unwritten_.erase(key);
  }
  if (answer->keys) {
    index_ = std::move(*answer->keys);
    needs_reload_ = false;
    for (const auto& [key, count] : unwritten_) index_.add(key, {}, false);
  } else if (const auto& census = answer->census) {
    const auto entries = static_cast<std::size_t>(census->parked + census->deferred);
    needs_reload_ = index_.size() > 2 * entries + kMostStaleKeys;
  }
  for (const auto key : asked->about) {
    if (!unwritten_.contains(key)) index_.erase(key);
  }
  for (const auto& head : answer->heads) {
    if (head.key) index_.add(*head.key, head.route, head.placement.is_unwanted);
  }
}

}  // namespace outbox
