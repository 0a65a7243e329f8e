#pragma once

#include <limits>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "base/source.h"
#include "cdc/decode/decoder.h"
#include "cdc/pg/connection.h"
#include "cdc/slot/capture.h"
#include "cdc/source/early_decoding.h"
#include "cdc/source/open_transactions.h"
#include "cdc/source/roster_watch.h"

namespace outbox {

/// Which transactions to hand out.
struct StreamRange {
  Lsn start;                                           ///< The first commit LSN. Not before the slot's own position.
  Lsn end{std::numeric_limits<std::uint64_t>::max()};  ///< The first commit LSN to leave out.
  /// Commit times, both inclusive. They can run backwards, so each transaction is judged by its own.
  std::optional<Timestamp> since;
  std::optional<Timestamp> until;
  Position::Events settled;  ///< Passed over, if their transaction comes.
  /// Commit LSNs that enclose those times, for the transactions that have a replication origin.
  Lsn since_lsn;
  Lsn until_lsn{std::numeric_limits<std::uint64_t>::max()};
};

/// What the decoder has to know of the capture. `types` are those that earlier streams met and did not know. Blocks.
[[nodiscard]] DecoderConfig decoder_config(PgConnection& sql, const Capture& capture, const std::set<Oid>& types = {});

/// One replication stream. Only the constructor blocks. After an Error it must be dropped.
class SlotReader {
 public:
  SlotReader(std::unique_ptr<PgConnection> replication, const std::string& slot, Plugin plugin, DecoderConfig decoder,
             StreamRange range);

  /// Before the first next(): where the slot turned out to be once this stream held it, and where to go on. The server
  /// sends what lies between the two, and it is passed over.
  void resume(Lsn slot, const Position& from);

  /// Makes the stream pause at a change of the slot's tables. From then on next() gives nothing, and the stream has to
  /// be opened again.
  void pause_at_new_tables(RosterWatch watch) { roster_.emplace(std::move(watch)); }
  /// Makes it pause when that choice is no longer the decoder's. A decoder that is early needs this.
  void follow(std::shared_ptr<EarlyDecoding> choice) { early_decoding_ = std::move(choice); }
  /// If it has paused: the last checkpoint that it handed out, or 0/0.
  [[nodiscard]] std::optional<Lsn> paused_after() const { return paused() ? std::optional{checkpoint_} : std::nullopt; }
  [[nodiscard]] std::string_view why_paused() const { return why_paused_; }

  /// After NothingYet, watch the socket. Calling again does no harm.
  [[nodiscard]] SourceItem next();

  /// Sends `settled` soon after it moves, and at intervals in any case: the server times out a client that is
  /// silent, and under back-pressure its pings are stuck behind rows that we are not reading.
  void report(Instant now, Lsn settled);
  void report_now(Instant now, Lsn settled);

  void watch(Wait& wait, bool wants_more) const;

  /// How long the server has left our requests for a reply unanswered while we were reading.
  [[nodiscard]] Clock::duration unanswered_for(Instant now) const { return now - heard_at_ - 2 * report_interval_; }

  /// Grows with each change or new position that arrives, and on each turn that leaves the stream unread.
  [[nodiscard]] std::uint64_t advances() const { return advances_; }
  [[nodiscard]] Lsn received() const { return received_; }

  [[nodiscard]] bool mid_transaction() const { return transaction_.has_value(); }
  [[nodiscard]] Lsn reported() const { return settled_; }
  [[nodiscard]] Lsn end() const { return range_.end; }
  [[nodiscard]] bool exhausted() const { return exhausted_; }
  /// Of the transactions that have no replication origin, as far as the decoder tells.
  [[nodiscard]] const std::optional<Transaction>& last_local_commit() const { return last_local_commit_; }
  [[nodiscard]] int sender_pid() const { return connection_->backend_pid(); }

 private:
  std::optional<SourceItem> on_frame(std::string_view frame);
  std::optional<SourceItem> on_change(Change change);
  std::optional<SourceItem> on_event(Change change);
  std::optional<SourceItem> on_begin(const Begin& begin);
  [[nodiscard]] bool is_selected() const;
  std::optional<SourceItem> on_position(Lsn position);
  std::optional<SourceItem> on_early_change(Change change);
  [[nodiscard]] bool paused() const { return !why_paused_.empty(); }
  void pause_for_early_decoding();
  [[nodiscard]] bool waits_for_roster();
  [[noreturn]] void fail();
  [[noreturn]] void fail_to_decode(const Error& error);
  void pace_reading(Instant now);
  [[nodiscard]] Instant report_due() const;

  std::unique_ptr<PgConnection> connection_;
  TableNumber counter_of_messages_;  ///< Their key in events_by_table_.
  bool is_early_;
  OpenTransactions open_transactions_;
  std::unique_ptr<Decoder> decoder_;
  StreamRange range_;
  Duration report_interval_{};

  std::optional<Transaction> transaction_;
  std::uint64_t ordinal_ = 0;
  std::uint64_t first_unsettled_ = 0;                     ///< The ordinal, in this transaction.
  std::map<TableNumber, std::uint64_t> events_by_table_;  ///< In this transaction so far.
  std::shared_ptr<const Layout> message_layout_;
  std::optional<RosterWatch> roster_;
  std::optional<TablesChanged> rumour_;  ///< Nothing is read until the roster has shown whether it is true.
  std::string_view why_paused_;
  std::shared_ptr<EarlyDecoding> early_decoding_;
  Lsn checkpoint_;
  bool exhausted_ = false;
  bool socket_dry_ = false;
  Instant rest_until_;  ///< A dry socket is left alone until then.
  Instant counted_since_;
  int frames_counted_ = 0;
  bool flooded_ = false;
  bool has_origin_ = false;
  std::optional<Transaction> last_local_commit_;

  Lsn received_;  ///< The furthest checkpoint handed out.
  Lsn settled_;
  Lsn announced_;  ///< In the last keepalive.
  std::uint64_t advances_ = 0;
  bool report_wanted_ = false;
  bool unsent_ = false;
  Instant reported_at_;
  bool heard_ = true;
  Instant heard_at_ = Clock::now();
};

}  // namespace outbox
