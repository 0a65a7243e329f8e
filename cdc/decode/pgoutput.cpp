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

/// Protocol version 1, with values as text.
class PgoutputDecoder final : public Decoder {
 public:
  explicit PgoutputDecoder(DecoderConfig config) : config_(std::move(config)) {}

  [[nodiscard]] std::string options() const override {
    return fmt::format("proto_version '1', messages 'true', publication_names {}",
                       quote_text(quote_name(config_.publication)));
  }

  Change decode(std::string_view frame) override {
    FrameReader in{frame};
    auto change = read(in);
    // A frame that we understand only in part might be an event that we would send wrong.
    if (!in.rest().empty()) FrameReader::damaged("it has bytes left over");
    return change;
  }

 private:
  Change read(FrameReader& in) {
    switch (in.letter()) {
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
        return pass_over(in);
      default: FrameReader::damaged("pgoutput sent an unknown kind of message");
    }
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

  Change read_insert(FrameReader& in) {
    const auto known = relations_.find(in.integer<Oid>());
    if (known == relations_.end()) FrameReader::damaged("a row came before its table's description");
    const auto* table = StreamedTables::choose(known->second.candidates, commit_lsn_);
    if (table == nullptr) return pass_over(in);
    Row row{.layout = known->second.layout, .table = table->number};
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

  struct Relation {
    StreamedTables::Candidates candidates;  ///< None for other tables.
    std::shared_ptr<const Layout> layout;
  };

  const DecoderConfig config_;
  const StreamedTables tables_{config_.tables};
  std::map<Oid, Relation> relations_;
  Lsn commit_lsn_;
};

}  // namespace

std::unique_ptr<Decoder> make_pgoutput_decoder(DecoderConfig config) {
  return std::make_unique<PgoutputDecoder>(std::move(config));
}

}  // namespace outbox
