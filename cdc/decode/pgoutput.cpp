#include <fmt/core.h>

#include <map>

#include "base/big_endian.h"
#include "cdc/decode/decoder.h"

namespace outbox {
namespace {

Timestamp read_time(FrameReader& in) {
  constexpr std::uint64_t kLatest = 1ULL << 60U;  // far beyond any clock, and safe to add to
  const auto since_epoch = in.integer<std::uint64_t>();
  if (since_epoch + kLatest > 2 * kLatest) FrameReader::damaged("a commit time is out of range");
  return kPostgresEpoch + std::chrono::microseconds{static_cast<std::int64_t>(since_epoch)};
}

/// Protocol version 1, or 2 for early decoding, with values as text.
class PgoutputDecoder final : public Decoder {
 public:
  explicit PgoutputDecoder(DecoderConfig config) : config_(std::move(config)) {}

  [[nodiscard]] std::string options() const override {
    return fmt::format("{}, messages 'true', publication_names {}",
                       config_.is_early ? "proto_version '2', streaming 'on'" : "proto_version '1'",
                       quote_text(quote_name(config_.publication)));
  }

  Change decode(std::string_view frame) override {
    FrameReader in{frame};
    const char kind = in.letter();
    auto change = early_xid_ ? read_early(kind, in) : read(kind, in);
    // A frame that we understand only in part might be an event that we would send wrong.
    if (!in.rest().empty()) FrameReader::damaged("it has bytes left over");
    return change;
  }

 private:
  struct Relation {
    StreamedTables::Candidates candidates;  ///< None for other tables.
    std::shared_ptr<const Layout> layout;
  };

  Change read(char kind, FrameReader& in) {
    if (config_.is_early && (kind == 'S' || kind == 'c' || kind == 'A')) return read_early_step(kind, in);
    switch (kind) {
      case 'B':
        commit_lsn_ = Lsn{in.integer<std::uint64_t>()};
        return Begin{{commit_lsn_, read_time(in), in.integer<std::uint32_t>()}};
      case 'C': return read_commit(in);
      case 'R': return read_relation(in);
      case 'I': return read_insert(in);
      case 'M': return read_message(in);
      case 'O': pass_over(in); return config_.tells_origins ? Change{HasOrigin{}} : Irrelevant{};
      case 'U':  // update
      case 'D':  // delete
      case 'T':  // truncate
      case 'Y':  // type
      case 'A':  // PostgreSQL 18 tells of some rollbacks although it has sent nothing early
        return pass_over(in);
      default: FrameReader::damaged("pgoutput sent an unknown kind of message");
    }
  }

  /// The start of a block of early changes, a commit, or a rollback.
  Change read_early_step(char kind, FrameReader& in) {
    const auto xid = in.integer<std::uint32_t>();
    if (kind == 'A') return in.integer<std::uint32_t>() == xid ? Change{EarlyEnd{{.xid = xid}}} : Irrelevant{};
    in.letter();  // flags
    if (kind == 'S') {
      early_xid_ = xid;
      return Irrelevant{};
    }
    const Lsn commit{in.integer<std::uint64_t>()};
    const Lsn end{in.integer<std::uint64_t>()};
    return EarlyEnd{{commit, read_time(in), xid}, Commit{end}};
  }

  // The server describes a table again whenever it means another version than last time, in whatever transaction. So
  // the latest description fits each row as it arrives.
  Change read_early(char kind, FrameReader& in) try {
    const auto xid = early_xid_.value();
    if (kind == 'E') early_xid_.reset();
    if (kind == 'E' || kind == 'O') return pass_over(in);
    if (std::string_view{"RIMUDTY"}.find(kind) == std::string_view::npos)
      FrameReader::damaged("it is out of place in an open transaction");
    const auto subtransaction = in.integer<std::uint32_t>();
    if (kind == 'I') {
      const auto& [tables, layout] = relation_of_row(in);
      return tables.empty() ? pass_over(in) : EarlyChange{xid, subtransaction, read_row(in, layout), tables};
    }
    auto change = read(kind, in);
    if (auto* changed = std::get_if<TablesChanged>(&change)) return EarlyChange{xid, xid, std::move(*changed)};
    // A message comes with the top xid, so nothing shows whether it is later rolled back to a savepoint.
    return std::holds_alternative<LogicalMessage>(change) ? TooEarly{} : change;
  } catch (const UnknownType&) {
    pass_over(in);
    return TooEarly{};  // the catalog may not show it yet
  }

  static Change pass_over(FrameReader& in) {
    in.bytes(in.rest().size());
    return Irrelevant{};
  }

  static Change read_commit(FrameReader& in) {
    in.bytes(1 + 8);  // flags and commit LSN
    const Lsn end{in.integer<std::uint64_t>()};
    read_time(in);
    return Commit{end};
  }

  // The publication may be someone else's and hold other tables. The OID finds the table while it has another name,
  // and the name finds the table that it replaced.
  Change read_relation(FrameReader& in) {
    const auto oid = in.integer<Oid>();
    // The description comes again after every change of the table.
    auto& known = relations_[oid] = {tables_.with_oid(oid)};
    const TableName name{std::string{in.c_string()}, std::string{in.c_string()}};
    if (known.candidates.empty() && config_.follows_names) known.candidates = tables_.named(name);
    if (known.candidates.empty()) return pass_over(in);
    in.letter();  // replica identity
    Layout layout(in.integer<std::uint16_t>());
    for (auto& column : layout) {
      in.letter();  // flags
      column.name = in.c_string();
      column.kind = config_.types.kind_of(in.integer<Oid>());
      in.bytes(4);  // type modifier
    }
    known.layout = std::make_shared<const Layout>(std::move(layout));
    return Irrelevant{};
  }

  const Relation& relation_of_row(FrameReader& in) const {
    const auto known = relations_.find(in.integer<Oid>());
    if (known == relations_.end()) FrameReader::damaged("a row came before its table's description");
    return known->second;
  }

  Change read_insert(FrameReader& in) const {
    const auto& [candidates, layout] = relation_of_row(in);
    const auto* table = StreamedTables::choose(candidates, commit_lsn_);
    return table == nullptr ? pass_over(in) : read_row(in, layout, table->number);
  }

  static Row read_row(FrameReader& in, const std::shared_ptr<const Layout>& layout, TableNumber table = 0) {
    Row row{.layout = layout, .table = table};
    if (in.letter() != 'N' || in.integer<std::uint16_t>() != row.layout->size()) {
      FrameReader::damaged("a row does not match its table's description");
    }
    row.values.reserve(row.layout->size());
    for (const auto& column : *row.layout) {
      const char form = in.letter();
      // An insert never has an unchanged TOAST value, and binary ones were not asked for.
      if (form != 'n' && form != 't') FrameReader::damaged("a value is neither NULL nor text");
      auto& value = row.values.emplace_back();
      if (form == 't') value = to_row_value(column.kind, in.bytes(in.integer<std::uint32_t>()));
    }
    return row;
  }

  // pgoutput cannot filter by prefix. A message that is not transactional is sent even after a rollback, so it is no
  // event.
  Change read_message(FrameReader& in) const {
    const bool transactional = (in.integer<std::uint8_t>() & 1U) != 0;
    in.bytes(8);  // its LSN
    const auto prefix = in.c_string();
    const auto content = in.bytes(in.integer<std::uint32_t>());
    if (transactional && prefix == kMarkerPrefix) return read_marker(content);
    if (!transactional || prefix.empty() || prefix != config_.message_prefix) return Irrelevant{};
    return LogicalMessage{std::string{content}};
  }

  const DecoderConfig config_;
  const StreamedTables tables_{config_.tables};
  std::map<Oid, Relation> relations_;
  Lsn commit_lsn_;
  std::optional<std::uint32_t> early_xid_;  ///< Inside a block of its changes.
};

}  // namespace

std::unique_ptr<Decoder> make_pgoutput_decoder(DecoderConfig config) {
  return std::make_unique<PgoutputDecoder>(std::move(config));
}

}  // namespace outbox
