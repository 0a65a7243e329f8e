#include "tests/simulation/stream_log.h"

#include <algorithm>

namespace outbox::simulation {

void StreamLog::append(std::vector<stream::Stamp> stamps, stream::Offset messages) {
  const Timestamp now{std::chrono::ceil<std::chrono::microseconds>(world_.now.time_since_epoch())};
  pages_.push_back({std::exchange(next_offset_, next_offset_ + messages), now, std::move(stamps)});
}

bool StreamLog::write(const Numbered& message) {
  auto& sequence = sequences_[message.name];
  if (message.id <= sequence) {
    world_.count("repeat dropped");
    return false;
  }
  if (sequence == 0 && !message.name.ends_with("/0")) world_.count("new generation");
  if (sequence == 0 && message.name.find("/1/") == std::string::npos) world_.count("new timeline");
  sequence = message.id;
  world_.store(message.number);
  append({message.stamp}, 1);
  if (world_.chance(4)) {  // another slot shares the stream, and has the same LSNs
    auto foreign = message.stamp;
    ++foreign.slot;
    ++foreign.ordinal;
    append({foreign}, 1 + world_.random() % 200);
  }
  return true;
}

void StreamLog::count_without_storing(const std::deque<Numbered>& messages) {
  for (const auto& message : messages) {
    if (auto& sequence = sequences_[message.name]; message.id > sequence) {
      sequence = message.id;
      world_.count("sequence ahead of the data");
    }
  }
}

// A broker that has forgotten a name may store them twice, as the manual says. So the two are not combined.
void StreamLog::deliver_late(std::deque<Numbered> messages) {
  if (has_forgotten_) return;
  zombies_.push_back({std::move(messages), world_.broker_restarts, world_.restores});
  for (int wake_up = 0; wake_up < 4; ++wake_up) world_.within(world_.chance(2) ? 100ms : 1s, [this] { stir(); });
}

// One that outlived a restore would store events that the database lacks, which the checker would call invented.
void StreamLog::stir() {
  std::erase_if(zombies_, [&](const Zombie& zombie) {
    return zombie.broker_restarts != world_.broker_restarts || zombie.restores != world_.restores;
  });
  for (auto& zombie : zombies_) {
    for (auto& messages = zombie.messages; !messages.empty() && world_.chance(3); messages.pop_front()) {
      if (write(messages.front())) world_.count("late message stored");
    }
  }
}

// A new leader does not know at first how far its replicas are, and it keeps only so many names.
void StreamLog::notice_restart() {
  if (std::exchange(broker_restarts_, world_.broker_restarts) == world_.broker_restarts) return;
  // Without the name there is no way to wait for it, which could repeat an event. So the two are not combined.
  if (!has_forgotten_) replicated_ = 0;
  if (sequences_.empty() || !world_.mishap(4)) return;
  sequences_.erase(std::next(sequences_.begin(), static_cast<int>(world_.random() % sequences_.size())));
  replicate();
  has_forgotten_ = true;
  world_.count("name forgotten");
}

stream::PublishingId StreamLog::sequence_of(const std::string& name) {
  stir();
  return deceit_ != Deceit::hides_sequence && sequences_.contains(name) ? sequences_.at(name) : 0;
}

std::optional<stream::Offset> StreamLog::first_offset() {
  stir();
  return replicated_ == 0 || deceit_ == Deceit::hides_messages ? std::nullopt : std::optional<stream::Offset>{0};
}

stream::Page StreamLog::last_page() {
  stir();
  replicate();
  return pages_.back();
}

void StreamLog::read(stream::Offset from, stream::Offset end, const std::function<void(const stream::Page&)>& on_page) {
  stir();
  world_.count("stepped back");
  require(from < end && end <= pages_.back().first_offset, "a read would never end");
  for (auto page = std::ranges::upper_bound(pages_, from, {}, &stream::Page::first_offset) - 1;
       page->first_offset < end; ++page)
    on_page(*page);
}

}  // namespace outbox::simulation
