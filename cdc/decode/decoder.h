#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "base/event.h"
#include "cdc/decode/streamed_tables.h"

namespace outbox {

enum class Plugin { wal2json, pgoutput };

[[nodiscard]] inline std::string_view name_of(Plugin plugin) {
  return plugin == Plugin::wal2json ? "wal2json" : "pgoutput";
}

/// The prefix of the relay's own logical messages, which tell of a change of a roster.
inline constexpr std::string_view kMarkerPrefix = "outbox_relay";

struct Irrelevant {};
struct Begin {
  Transaction transaction;
  bool has_origin = false;
};
/// With pgoutput, this follows the Begin of a transaction that has a replication origin. The commit time of such a one
/// is the origin's, and says nothing of when it was committed here.
struct HasOrigin {};
struct Commit {
  Lsn end;
};
/// From a transactional pg_logical_emit_message.
struct LogicalMessage {
  std::string content;
};
/// `init` has changed a slot's roster in this transaction, or any role says so. See outbox_relay.change_roster().
struct TablesChanged {
  std::string slot;
};

// These three come only with DecoderConfig::is_early, and between other transactions.
/// From a transaction that has not ended.
struct EarlyChange {
  std::uint32_t xid = 0;
  std::uint32_t subtransaction = 0;  ///< `xid` itself, if it is in none.
  std::variant<Row, TablesChanged> change;
  StreamedTables::Candidates tables;  ///< The commit will decide which of them has the row, if any.
};
struct EarlyEnd {
  Transaction transaction;       ///< After a rollback, only its xid.
  std::optional<Commit> commit;  ///< Nothing after a rollback.
};
/// In place of a change that can be read rightly only at its commit. The decoder must not be used after it.
struct TooEarly {};

/// A Row is an insert into an outbox table.
using Change = std::variant<Irrelevant, Begin, HasOrigin, Row, LogicalMessage, TablesChanged, Commit, EarlyChange,
                            EarlyEnd, TooEarly>;

/// What a transactional logical message with kMarkerPrefix means.
[[nodiscard]] inline Change read_marker(std::string_view content) {
  constexpr std::string_view kStart = "tables of slot ";
  return content.starts_with(kStart) ? Change{TablesChanged{std::string{content.substr(kStart.size())}}} : Irrelevant{};
}

struct DecoderConfig {
  std::vector<StreamedTable> tables;
  std::string publication;
  std::string message_prefix;  ///< Of the logical messages that are events; empty if none are.
  TypeCatalog types;
  /// With pgoutput, whether a table that has taken the name of one of these stands in for it, as a slot's only one
  /// does.
  bool follows_names = true;
  bool tells_origins = false;
  bool is_early = false;                ///< Only for pgoutput. See EarlyDecoding.
  bool numbers_messages_apart = false;  ///< See OutboxTable::position_prefix.
};

/// Reads one plugin's output, for the life of one connection. Both plugins give the same changes for the same WAL,
/// except that wal2json also gives the transactions that hold nothing for us.
class Decoder {
 public:
  virtual ~Decoder() = default;

  /// The plugin's options for START_REPLICATION.
  [[nodiscard]] virtual std::string options() const = 0;

  /// Throws Error for a frame that it cannot read in full, and must not be used after that.
  [[nodiscard]] virtual Change decode(std::string_view frame) = 0;
};

/// As wal2json takes it in a list of tables.
[[nodiscard]] std::string wal2json_name(const TableName& table);

[[nodiscard]] std::unique_ptr<Decoder> make_pgoutput_decoder(DecoderConfig config);
[[nodiscard]] std::unique_ptr<Decoder> make_wal2json_decoder(DecoderConfig config);

}  // namespace outbox
