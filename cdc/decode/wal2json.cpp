#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <set>
#include <unordered_map>

#include "base/big_endian.h"
#include "base/text.h"
#include "cdc/decode/decoder.h"
#include "cdc/decode/wal2json_row.h"

namespace outbox {
namespace {

using Json = nlohmann::json;

/// One object of format 2, with every scalar as text.
struct Frame {
  struct Field {
    std::optional<std::string> name, type;
  };
  std::optional<std::string> action, xid, timestamp, origin, lsn, nextlsn, schema, table, transactional, prefix,
      content;
  std::vector<Field> columns;
};

/// Fills a Frame without building a document.
class FrameParser {
 public:
  explicit FrameParser(Frame& frame) : frame_(frame) {}

  bool key(std::string& name) {
    const std::string_view key = name;
    target_ = depth_ == 1 ? frame_member(key) : column_member(key);
    if (depth_ == 1) in_columns_ = key == "columns";
    return true;
  }

  bool string(std::string& text) { return set(std::move(text)); }
  bool null() { return set(std::nullopt); }
  bool boolean(bool value) { return set(value ? "true" : "false"); }
  bool number_integer(std::int64_t value) { return set(std::to_string(value)); }
  bool number_unsigned(std::uint64_t value) { return set(std::to_string(value)); }
  bool number_float(double, const std::string& token) { return set(token); }

  bool start_object(std::size_t) {
    if (in_columns_ && depth_ == 2) frame_.columns.emplace_back();
    return nest(+1);
  }
  bool start_array(std::size_t) { return depth_ == 1 && nest(+1); }
  bool end_object() { return nest(-1); }
  bool end_array() { return nest(-1); }
  static bool binary(Json::binary_t&) { return false; }
  static bool parse_error(std::size_t, const std::string&, const Json::exception&) { return false; }

 private:
  std::optional<std::string>* frame_member(std::string_view key) {
    if (key == "action") return &frame_.action;
    if (key == "xid") return &frame_.xid;
    if (key == "timestamp") return &frame_.timestamp;
    if (key == "origin") return &frame_.origin;
    if (key == "lsn") return &frame_.lsn;
    if (key == "nextlsn") return &frame_.nextlsn;
    if (key == "schema") return &frame_.schema;
    if (key == "table") return &frame_.table;
    if (key == "transactional") return &frame_.transactional;
    if (key == "prefix") return &frame_.prefix;
    return key == "content" ? &frame_.content : nullptr;
  }

  std::optional<std::string>* column_member(std::string_view key) {
    if (!in_columns_ || depth_ != 3) return nullptr;
    auto& column = frame_.columns.back();
    if (key == "name") return &column.name;
    return key == "typeoid" ? &column.type : nullptr;
  }

  bool set(std::optional<std::string> text) {
    if (target_ != nullptr) *std::exchange(target_, nullptr) = std::move(text);
    return true;
  }

  bool nest(int change) {
    target_ = nullptr;
    depth_ += change;
    return depth_ <= 3;
  }

  Frame& frame_;
  std::optional<std::string>* target_ = nullptr;
  int depth_ = 0;
  bool in_columns_ = false;
};

Frame parse_frame(std::string_view text) {
  Frame frame;
  FrameParser parser{frame};
  if (!Json::sax_parse(text, &parser)) FrameReader::damaged("wal2json sent invalid JSON");
  return frame;
}

template <typename Value>
Value required(std::optional<Value> value, std::string_view what) {
  if (!value) FrameReader::damaged(fmt::format("wal2json sent no valid {}", what));
  return std::move(*value);
}

/// Takes each byte for a Latin-1 character, which makes any bytes valid UTF-8.
std::string widened(std::string_view bytes) {
  std::string text;
  for (const char letter : bytes) {
    const unsigned byte = static_cast<unsigned char>(letter);
    if (byte >= 0x80) text += static_cast<char>(0xC0U | byte >> 6U);
    text += static_cast<char>(byte >= 0x80 ? byte & 0xBFU : byte);
  }
  return text;
}

/// The reverse of widened().
std::string narrowed(std::string_view text) {
  std::string bytes;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const unsigned lead = static_cast<unsigned char>(text[at]);
    bytes += static_cast<char>(
        lead < 0x80 || ++at == text.size() ? lead : lead << 6U | (static_cast<unsigned char>(text[at]) & 0x3FU));
  }
  return bytes;
}

/// wal2json's own quoting, which is not SQL's.
std::string escaped(std::string_view name) {
  std::string result;
  for (const char letter : name) {
    if (std::string_view{" \t\n\r\f\v,.*\\"}.find(letter) != std::string_view::npos) result += '\\';
    result += letter;
  }
  return result;
}

/// wal2json goes through this list for every row, so a name that many tenants share is given with a wildcard. A
/// schema never is, since its other tables can have any rows.
std::string table_filter(const StreamedTables& tables) {
  constexpr int kMostListed = 8;
  std::map<std::string, int> by_name;
  for (const auto& [table, candidates] : tables.by_name()) ++by_name[table.name];
  std::set<std::string> items;
  for (const auto& [table, candidates] : tables.by_name())
    items.insert(by_name[table.name] > kMostListed ? "*." + escaped(table.name) : wal2json_name(table));
  return join(std::vector<std::string>{items.begin(), items.end()}, ",");
}

class Wal2jsonDecoder final : public Decoder {
 public:
  explicit Wal2jsonDecoder(DecoderConfig config) : config_(std::move(config)) {}

  [[nodiscard]] std::string options() const override {
    // Other applications' messages may not be text, and would break the JSON, so the server must filter them.
    const auto prefixes =
        fmt::format("{}{}{}", kMarkerPrefix, config_.message_prefix.empty() ? "" : ",", config_.message_prefix);
    // Format 1 builds a whole transaction in memory, and fails at 1 GB. Type names are not escaped properly, so we ask
    // for their OIDs.
    return fmt::format(R"("format-version" '2', "include-transaction" 'true', "include-lsn" 'true', )"
                       R"("include-xids" 'true', "include-timestamp" 'true', "include-types" 'false', )"
                       R"("include-type-oids" 'true', "actions" 'insert', "add-tables" {}, "add-msg-prefixes" {}{})",
                       quote_text(table_filter(tables_)), quote_text(prefixes),
                       config_.tells_origins ? R"(, "include-origin" 'true')" : "");
  }

  Change decode(std::string_view text) override {
    if (text.starts_with(R"({"action":"I")")) return read_insert(text);
    // Any role can emit a message of any bytes, and wal2json copies them into its JSON. That must not stall the slot.
    if (text.starts_with(R"({"action":"M")")) return read_message(parse_frame(widened(text)));
    const auto frame = parse_frame(text);
    const auto action = required(frame.action, "action");
    if (action == "B") return read_begin(frame);
    if (action == "C") return Commit{required(Lsn::parse(frame.nextlsn.value_or("")), "end LSN")};
    if (action != "U" && action != "D" && action != "T") FrameReader::damaged("wal2json sent an unknown action");
    return Irrelevant{};
  }

 private:
  /// What the rows of one table have in common, until it is altered.
  struct Shape {
    StreamedTables::Candidates candidates;  ///< None for a table that only a wildcard let in.
    std::shared_ptr<const Layout> layout;
  };

  Change read_begin(const Frame& frame) {
    commit_lsn_ = required(Lsn::parse(frame.lsn.value_or("")), "commit LSN");
    return Begin{{commit_lsn_, required(parse_time(frame.timestamp.value_or("")), "commit time").time,
                  required(parse_integer<std::uint32_t>(frame.xid.value_or("")), "xid")},
                 frame.origin.value_or("0") != "0"};
  }

  [[nodiscard]] Change read_message(Frame frame) const {
    if (frame.transactional != "true") return Irrelevant{};
    if (frame.prefix == kMarkerPrefix) return read_marker(narrowed(frame.content.value_or("")));
    if (config_.message_prefix.empty() || frame.prefix != config_.message_prefix) return Irrelevant{};
    return LogicalMessage{narrowed(required(std::move(frame.content), "content"))};
  }

  Change read_insert(std::string_view text) {
    insert_.read(text);
    const auto& [candidates, layout] = shape_of_insert();
    const auto* table = StreamedTables::choose(candidates, commit_lsn_);
    if (table == nullptr) return Irrelevant{};
    if (insert_.values.size() != layout->size()) FrameReader::damaged("wal2json sent a column without a value");
    // The end of a name is recorded some time after the rename, and another table may have had it in between.
    Row row{.layout = layout, .table = table->number, .is_traceable = !table->until};
    row.values.reserve(layout->size());
    for (const auto& column : *layout)
      row.values.push_back(from_wal2json_value(column.kind, insert_.values[row.values.size()]));
    return row;
  }

  // wal2json describes the columns in every row, and has no message for a change of the table.
  const Shape& shape_of_insert() {
    if (const auto known = shapes_.find(insert_.shape); known != shapes_.end()) return known->second;
    if (shapes_.size() > 2 * config_.tables.size() + kSpareShapes) shapes_.clear();
    const auto frame = parse_frame(insert_.shape);
    Shape shape{tables_.named({required(frame.schema, "schema"), required(frame.table, "table")})};
    if (!shape.candidates.empty()) shape.layout = std::make_shared<const Layout>(read_layout(frame));
    return shapes_[insert_.shape] = std::move(shape);
  }

  [[nodiscard]] Layout read_layout(const Frame& frame) const {
    Layout layout;
    layout.reserve(frame.columns.size());
    for (const auto& field : frame.columns) {
      const auto type = required(parse_integer<std::int64_t>(field.type.value_or("")), "type");  // printed signed
      layout.push_back({required(field.name, "column name"), config_.types.kind_of(static_cast<Oid>(type))});
    }
    return layout;
  }

  static constexpr std::size_t kSpareShapes = 1000;

  const DecoderConfig config_;
  const StreamedTables tables_{config_.tables};
  Wal2jsonRow insert_;  ///< Kept for its buffers.
  std::unordered_map<std::string, Shape> shapes_;
  Lsn commit_lsn_;
};

}  // namespace

std::string wal2json_name(const TableName& table) { return escaped(table.schema) + "." + escaped(table.name); }

std::unique_ptr<Decoder> make_wal2json_decoder(DecoderConfig config) {
  return std::make_unique<Wal2jsonDecoder>(std::move(config));
}

}  // namespace outbox
