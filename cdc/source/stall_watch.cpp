#include "cdc/source/stall_watch.h"

namespace outbox {
namespace {

/// The server flushes whole pages in the background, so the flushed WAL can end inside a record that nobody can read
/// yet.
constexpr std::uint64_t kWalPageSize = 8192;

}  // namespace

void StallWatch::observe_stream(std::uint64_t advances, Lsn received) {
  received_ = received;
  if (std::exchange(advances_, advances) != advances) reset();
}

void StallWatch::reset() {
  behind_since_.reset();
  waiting_since_.reset();
  if (trouble_.clear()) log::info("the slot can be read again");
}

void StallWatch::observe_sender(const SenderState& sender, Instant now) {
  using enum SenderState::Activity;
  const bool has_all = sender.activity == awaiting_wal && sender.flushed.offset() % kWalPageSize == 0;
  if (received_ >= sender.flushed || has_all) return reset();
  if (!behind_since_) behind_since_ = now;

  if (sender.activity == working) {
    // A sender that waits also wakes now and then, to answer us. That does not end a stall.
    if (!stall_cause().empty()) return;
    waiting_since_.reset();
    if (now - *behind_since_ < kLongestDecode) return;
    // The server shows a process that hangs at work just as one that works.
    trouble_.report(
        fmt::format("PostgreSQL's WAL sender has been at LSN {} for over {}{}; it is decoding a very large "
                    "transaction, or else its "
                    "process or disk hangs",
                    received_.str(), describe(kLongestDecode),
                    sender.wait_event.empty() ? "" : ", with the wait event " + sender.wait_event));
    return;
  }
  if (!waiting_since_) waiting_since_ = now;
  if (now - *waiting_since_ < patience_) return;
  trouble_.report(fmt::format(
      "reading the slot is stuck at LSN {}: {}", received_.str(),
      sender.stall_cause ? sender.stall_cause->what()
                         : fmt::format("PostgreSQL's WAL sender shows the wait event {}; see the server's log, and "
                                       "whether that process and the network are well",
                                       sender.wait_event)));
}

void StallNotice::hear(const Hindrance& hindrance, Instant now) {
  if (heard_.cause.empty() || hindrance.held_id != heard_.held_id || hindrance.only_slows != heard_.only_slows)
    since_ = now;
  heard_ = hindrance;
}

Instant StallNotice::due() const {
  if (heard_.cause == told_) return Instant::max();
  return heard_.cause.empty() ? Instant{} : std::max(since_, told_at_) + kShortestStall;
}

Stall StallNotice::tell(Instant now) {
  Stall stall{heard_, std::chrono::floor<Duration>(now - since_)};
  if (stall.lasted < kShortestStall) stall.cause.clear();
  if (std::exchange(told_, stall.cause) != stall.cause) told_at_ = now;
  return stall;
}

}  // namespace outbox
