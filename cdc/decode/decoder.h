#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "base/event.h"
#include "cdc/decode/types.h"
#include "cdc/pg/names.h"

namespace outbox {

enum class Plugin { wal2json, pgoutput };

[[nodiscard]] inline std::string_view name_of(Plugin plugin) {
  return plugin == Plugin::wal2json ? "wal2json" : "pgoutput";
}

/// The prefix of the relay's own logical messages, which are barriers and time markers.
inline constexpr std::string_view kMarkerPrefix = "outbox_relay";

struct Irrelevant {};
struct Begin {
  Transaction transaction;
};
struct Commit {
  Lsn end;
};
/// From a transactional pg_logical_emit_message.
struct LogicalMessage {
  std::string content;
};
/// A Row is an insert into the outbox table.
using Change = std::variant<Irrelevant, Begin, Row, LogicalMessage, Commit>;

struct DecoderConfig {
  TableName table;  ///< With its schema, or with no name for no table.
  Oid table_oid = 0;
  std::string publication;
  std::string message_prefix;  ///< Of the logical messages that are events; empty if none are.
  TypeCatalog types;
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

[[nodiscard]] std::unique_ptr<Decoder> make_pgoutput_decoder(DecoderConfig config);
[[nodiscard]] std::unique_ptr<Decoder> make_wal2json_decoder(DecoderConfig config);

}  // namespace outbox
