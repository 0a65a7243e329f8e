#pragma once

#include <cstddef>
#include <limits>

namespace outbox {

/// How many events to put in a request. It does no I/O.
///
/// One failure says little, so the size doubles again at once. A size that fails twice, with a smaller one getting
/// through in between, is too large. Half of it is then the ceiling, and more is tried ever more rarely: such a try can
/// cost a timeout, and make the endpoint process the events twice.
class BatchSize {
 public:
  explicit BatchSize(std::size_t most) : most_(most), size_(most), ceiling_(most) {}

  [[nodiscard]] std::size_t get() const { return size_; }
  /// The largest that is known to work. Only one request at a time should be larger.
  [[nodiscard]] std::size_t proven() const { return proven_; }

  // Each takes the number of events in a request that has ended.

  void accepted(std::size_t count);
  /// It failed in a way that its size may have caused.
  void doubt(std::size_t count);
  /// The next requests are smaller, whatever the cause.
  void halve(std::size_t count);

 private:
  static constexpr auto kNone = std::numeric_limits<std::size_t>::max();
  /// In requests that are accepted between two tries above the ceiling.
  static constexpr std::size_t kShortestWait = 64;
  static constexpr std::size_t kLongestWait = 4096;

  void settle_on(std::size_t ceiling, std::size_t wait);

  std::size_t most_;
  std::size_t size_;
  std::size_t ceiling_;
  std::size_t proven_ = 1;
  std::size_t doubted_ = kNone;  ///< The size that failed last, until one as large is accepted.
  bool smaller_fits_ = false;    ///< Since then.
  std::size_t wait_ = 0;
  std::size_t wait_left_ = 0;
};

}  // namespace outbox
