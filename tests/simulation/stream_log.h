// The broker's side of a stream, with the traps of its deduplication. It outlives the relay.
#pragma once

#include <deque>
#include <list>

#include "publisher/stream/survey.h"
#include "tests/simulation/world.h"

namespace outbox::simulation {

/// A message on its way to the broker.
struct Numbered {
  std::string name;
  stream::PublishingId id;
  stream::Stamp stamp;
  int number;
};

class StreamLog final : public stream::Leader {
 public:
  /// Ways to answer a survey wrongly, to show what each answer is needed for.
  enum class Deceit { none, hides_messages, hides_sequence };

  StreamLog(World& world, Deceit deceit) : world_(world), deceit_(deceit) {}

  /// Stores the message, unless its name has had that id or a higher one. False if it was dropped.
  bool write(const Numbered& message);
  /// The broker crashed when it had counted these, and before it had stored them.
  void count_without_storing(const std::deque<Numbered>& messages);
  /// Their connection is gone as far as the relay knows, but they may still arrive.
  void deliver_late(std::deque<Numbered> messages);
  /// For a new connection.
  void notice_restart();
  void replicate() { replicated_ = pages_.size(); }

  [[nodiscard]] const std::string& name() const { return name_; }

  [[nodiscard]] stream::PublishingId sequence_of(const std::string& name) override;
  void publish_as(const std::string& name) override { name_ = name; }
  void await_replication() override { replicate(); }
  [[nodiscard]] std::optional<stream::Offset> first_offset() override;
  [[nodiscard]] stream::Page last_page() override;
  void read(stream::Offset from, stream::Offset end, const std::function<void(const stream::Page&)>& on_page) override;

 private:
  struct Zombie {
    std::deque<Numbered> messages;
    int broker_restarts;
    int restores;
  };

  void append(std::vector<stream::Stamp> stamps, stream::Offset messages);
  /// Lets some late messages arrive. It is also called between the steps of a survey.
  void stir();

  World& world_;
  Deceit deceit_;
  std::vector<stream::Page> pages_;
  std::size_t replicated_ = 0;  ///< So many pages can be read.
  stream::Offset next_offset_ = 0;
  std::map<std::string, stream::PublishingId> sequences_;
  std::string name_;
  std::list<Zombie> zombies_;
  int broker_restarts_ = 0;
  bool has_forgotten_ = false;
};

}  // namespace outbox::simulation
