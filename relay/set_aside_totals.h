#pragma once

#include <optional>
#include <string>

#include "base/set_aside.h"

namespace outbox {

/// For parked and deferred events together.
struct SetAsideLimits {
  std::int64_t events = 1'000'000;
  Bytes bytes = mebibytes(1024);
};

/// How many events are set aside, and when the next scheduled one is due, for the life of one stream. Between two
/// censuses it goes by the relay's own writes.
class SetAsideTotals {
 public:
  /// Unless the table `is_watched`, the database is asked only along with a write.
  SetAsideTotals(SetAsideLimits limits, bool is_watched) : limits_(limits), is_watched_(is_watched) {}

  /// Why no further event may be parked or deferred; empty if one may.
  [[nodiscard]] std::string limit_reached() const;
  /// It counts from now on, though it is still on its way to the database.
  void admit(const Addition& addition) { count(addition, 1, unwritten_); }

  [[nodiscard]] Instant due() const;
  [[nodiscard]] bool has_due_events(Instant now) const { return now >= release_at_; }
  /// Adds to a batch that has all its writes. Each call is followed by absorb(), with null if the batch failed.
  void add_work(SetAsideWork& work, Instant now);
  void absorb(const SetAsideAnswer* answer, Instant now);

  [[nodiscard]] const Census& census() const { return stored_; }

 private:
  /// What the running batch carries.
  struct Asked {
    Census added;
    Census changed;
    bool writes = false;
    bool releases = false;
    Instant at;
  };

  static void count(const Addition& addition, int sign, Census& census);
  [[nodiscard]] Instant census_at() const;

  SetAsideLimits limits_;
  bool is_watched_;
  Census stored_;
  Census unwritten_;
  Instant counted_at_;
  Clock::duration census_took_{};
  bool has_changed_ = true;  ///< Since the last census.
  Instant release_at_ = Instant::max();
  std::optional<Asked> asked_;
};

}  // namespace outbox
