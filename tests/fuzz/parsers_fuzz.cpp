// Every parser of text gets the input. It may refuse, but only in its own way, and what it accepts must read back.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"
#include "cdc/decode/logical_message.h"
#include "cdc/decode/wal2json_row.h"
#include "cdc/pg/address.h"
#include "cdc/pg/names.h"
#include "cdc/store/stored_row.h"
#include "publisher/amqp/frames.h"
#include "publisher/broker/address.h"
#include "relay/mapping/json_headers.h"
#include "relay/mapping/template.h"
#include "telemetry/log.h"
#include "telemetry/span.h"

namespace outbox {
namespace {

template <typename Refusal>
void may_refuse(const std::function<void()>& parse) {
  try {
    parse();
  } catch (const Refusal& refusal) {
    invariant(!std::string_view{refusal.what()}.empty());
  }
}

void parse_everything(const std::string& text) {
  if (const auto lsn = Lsn::parse(text)) invariant(Lsn::parse(lsn->str()) == lsn);
  if (const auto parsed = parse_time(text); parsed && parsed->time > Timestamp{} && !text.starts_with("9999")) {
    invariant(parse_time(format_time(parsed->time)).value().time == parsed->time);
  }
  if (const auto duration = parse_duration(text)) invariant(*duration >= 0ms);
  std::ignore = parse_size(text);
  invariant(std::ranges::none_of(log::printable(text), [](unsigned char byte) { return byte < ' '; }));

  may_refuse<Error>([&] {
    const auto table = TableName::parse(text);
    invariant(TableName::parse(table.sql()) == table);
  });
  may_refuse<Error>([&] { invariant(BrokerAddress::parse(text).port != 0); });
  may_refuse<Error>([&] {
    Wal2jsonRow row;
    row.read(text);
    for (const auto value : row.values) std::ignore = from_wal2json_value(ColumnKind::text, value);
  });
  may_refuse<Error>([&] { validate_conninfo(text); });
  may_refuse<Error>([&] { std::ignore = Template(text, ""); });
  StoredEventReader reader;
  Event event;
  reader.add_field("a", text);
  may_refuse<Error>([&] { reader.decode(text, event); });
  may_refuse<InvalidEvent>([&] {
    std::string frames;
    FrameEncoder{{4096}, {1}}.append_publish({.headers = parse_headers(text)}, frames);
  });

  std::shared_ptr<const Layout> layout;
  const auto message = row_of_message(text, layout);
  invariant(message.values.size() == layout->size());
  std::ignore = TraceParent::parse(text);

  const Row row{std::make_shared<const Layout>(Layout{{"a", ColumnKind::json}, {"b", ColumnKind::bytes}}),
                {text, text}};
  const auto stored = to_stored_row({row});
  const auto fields = nlohmann::json::parse(stored.fields);
  for (const auto& [name, value] : fields.items()) reader.add_field(name, value.get<std::string>());
  reader.decode(stored.kinds, event);
  invariant(event.row.values == row.values && *event.row.layout == *row.layout);
}

}  // namespace
}  // namespace outbox

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  outbox::parse_everything({data, size});
  return 0;
}
