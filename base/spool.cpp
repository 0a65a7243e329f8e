#include "base/spool.h"

#include <unistd.h>

#include <climits>
#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "base/wait.h"

namespace outbox {
namespace {

/// A pipe takes this much whole or not at all. So whole lines stay whole, also beside another writer.
std::string_view next_piece(std::string_view text) {
  const auto line_end = text.substr(0, PIPE_BUF).rfind('\n');
  return text.substr(0, line_end == std::string_view::npos ? PIPE_BUF : line_end + 1);
}

/// Gives the errno of a failure, or 0.
int write_whole(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const auto written = ::write(descriptor, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno == EAGAIN) {  // whoever shares the descriptor has made it non-blocking
      std::ignore = await_socket(descriptor, POLLOUT, Instant::max());
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

}  // namespace

struct Spool::State {
  std::mutex mutex;
  std::condition_variable changed;
  std::string queued;
  Tally tally;
  Instant waiting_since;  ///< For the next progress.
  bool abandoned = false;

  void write_until_abandoned(int descriptor, void (*on_progress)()) {
    std::unique_lock lock{mutex};
    while (true) {
      changed.wait(lock, [&] { return abandoned || !queued.empty(); });
      if (abandoned) return;
      const auto batch = std::exchange(queued, {});
      for (std::string_view rest = batch; !rest.empty() && !abandoned;) {
        const auto piece = next_piece(rest);
        rest.remove_prefix(piece.size());
        lock.unlock();
        const int error = write_whole(descriptor, piece);
        lock.lock();
        if (tally.error == 0) tally.error = error;
        tally.done.count += piece.size();
        waiting_since = Clock::now();
      }
      changed.notify_all();
      if (on_progress != nullptr) on_progress();
    }
  }
};

Spool::Spool(int descriptor, void (*on_progress)()) : state_(std::make_shared<State>()) {
  std::thread{&State::write_until_abandoned, state_, descriptor, on_progress}.detach();
}

Spool::~Spool() {
  const std::lock_guard lock{state_->mutex};
  state_->abandoned = true;
  state_->changed.notify_all();
}

void Spool::add(std::string_view text) {
  const std::lock_guard lock{state_->mutex};
  if (state_->tally.pending() == Bytes{}) state_->waiting_since = Clock::now();
  state_->queued += text;
  state_->tally.taken.count += text.size();
  state_->changed.notify_all();
}

Spool::Tally Spool::tally() const {
  const std::lock_guard lock{state_->mutex};
  return state_->tally;
}

void Spool::drain(Duration patience) const {
  std::unique_lock lock{state_->mutex};
  while (state_->tally.pending() != Bytes{} && Clock::now() < state_->waiting_since + patience)
    state_->changed.wait_until(lock, Instant{state_->waiting_since + patience});
}

}  // namespace outbox
