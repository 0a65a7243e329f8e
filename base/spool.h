#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "base/units.h"

namespace outbox {

/// Output to a descriptor that may block for ever, such as a pipe that nobody reads. A thread of its own does the
/// writing. O_NONBLOCK is no way out: it would change the descriptor for the shell too, and does nothing for a file.
/// Safe on any thread. What is unwritten when the process ends is lost.
class Spool {
 public:
  struct Tally {
    Bytes taken;
    Bytes done;     ///< Written, or given up after a failure.
    int error = 0;  ///< The errno of the first write that failed.

    [[nodiscard]] Bytes pending() const { return {taken.count - done.count}; }
  };

  /// `on_progress` is called on the writing thread, each time that it is done with something.
  explicit Spool(int descriptor, void (*on_progress)() = nullptr);
  ~Spool();
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;

  /// Never waits, and has no bound: the caller looks at tally() first.
  void add(std::string_view text);
  [[nodiscard]] Tally tally() const;
  /// Waits until all is done, or one write has taken `patience`.
  void drain(Duration patience) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace outbox
