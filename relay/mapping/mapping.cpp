#include "relay/mapping/mapping.h"

#include <fmt/core.h>

#include <algorithm>

#include <utility>
#include "base/error.h"
#include "base/text.h"
#include "relay/mapping/json_headers.h"
#include "relay/mapping/topic.h"

namespace outbox {
namespace {

/// The same in a replay and with either plugin, since both are properties of the WAL.
std::string positional_id(const Event& event) {
  return event.transaction ? fmt::format("{}-{}", event.transaction->commit_lsn.str(), event.ordinal) : "";
}

/// Nothing for a time that cannot be carried. AMQP's timestamp has no sign, and libraries write -infinity or the year 1
/// where they mean no time.
std::optional<Timestamp> carried_time(std::string_view text) {
  const auto parsed = parse_time(text);
  return parsed && parsed->time >= Timestamp{} ? std::optional{parsed->time} : std::nullopt;
}

std::optional<Timestamp> creation_time(const Row& row, const Roles& roles, Message& message) {
  const auto text = text_of(row, roles[Role::created_at]);
  const auto time = text ? carried_time(*text) : std::nullopt;
  if (text && !time) {
    message.adjustments.push_back(
        {Adjustment::Kind::time, "its created_at is not a time from 1970 to 9999, so it counts as NULL"});
  }
  return time;
}

std::optional<Timestamp> or_commit_time(std::optional<Timestamp> time, const Event& event) {
  return time || !event.transaction ? time : event.transaction->commit_time;
}

HeaderTable headers_of(RowValues& values, const MessageTemplates& templates) {
  HeaderTable added;
  for (const auto& [name, text] : templates.headers) {
    if (auto value = text.render(values)) added.push_back({name, {std::move(*value)}});
  }
  auto headers = values.take_headers();
  // --header beats the row, also where it leaves the header out.
  std::erase_if(headers, [&](const Header& header) { return templates.headers.contains(header.name); });
  std::ranges::move(added, std::back_inserter(headers));
  return headers;
}

/// `ours` is how many of the message's headers the relay itself has set.
void add_header(Header header, std::size_t ours, Message& message) {
  const auto* text = std::get_if<std::string>(&header.value.content);
  if (is_reserved_header(header.name)) throw InvalidEvent{fmt::format("its header {} is reserved", cite(header.name))};
  for (const auto& own : std::span{message.headers}.first(ours)) {
    if (own.name != header.name) continue;
    if (text != nullptr && *text == std::get<std::string>(own.value.content)) return;
    throw InvalidEvent{fmt::format("its header {} contradicts the one that the relay sets", cite(header.name))};
  }
  set_property_from(header, message);
  message.headers.push_back(std::move(header));
}

void add_headers(const Event& event, const Binding& binding, RowValues& values, Message& message) {
  message.headers.reserve(6);
  for (const auto role : {Role::aggregate_type, Role::aggregate_id}) {
    if (auto value = text_of(event.row, binding.roles[role]))
      message.headers.push_back({std::string{name_of(role)}, {std::move(*value)}});
  }
  const auto ours = message.headers.size();
  for (auto& header : headers_of(values, binding.templates)) add_header(std::move(header), ours, message);
  if (!event.transaction) return;
  message.headers.push_back({"outbox_lsn", {event.transaction->commit_lsn.str()}});
  message.headers.push_back({"outbox_seq", {static_cast<std::int64_t>(event.ordinal)}});
}

}  // namespace

// RabbitMQ routes a copy to the keys in CC and BCC, and counts deliveries in the two x- headers.
bool is_reserved_header(std::string_view name) {
  return name == "CC" || name == "BCC" || name == "x-death" || name == "x-delivery-count" ||
         lowercase(name.substr(0, 7)) == "outbox_";
}

void Mapping::accept(const Layout& table) {
  table_ = table;
  layout_.reset();
}

const Binding* Mapping::bind(const Event& event) {
  if (event.row.layout != layout_) {
    layout_ = event.row.layout;
    binding_.reset();
    try {
      // --column names columns of the table, so it does not apply to the members of a logical message.
      const auto columns = event.from_table ? choices_for_row(*layout_, table_, config_.columns, config_.unused_roles())
                                            : ColumnChoices{};
      binding_.emplace(*layout_, config_, columns, event.from_table ? Roles::Occasion::row : Roles::Occasion::message);
    } catch (const Error& error) {
      failure_ = fmt::format("as it was written, {}", error.what());
    }
  }
  return binding_ ? &*binding_ : nullptr;
}

Message Mapping::message(const Event& event) {
  const auto* binding = bind(event);
  if (binding == nullptr) throw InvalidEvent{failure_};
  const auto& roles = binding->roles;
  const auto& row = event.row;

  RowValues values{row, roles};
  Message message{.exchange = *binding->templates.exchange.render(values),
                  .routing_key = *binding->templates.routing_key->render(values),
                  .id = roles[Role::id] ? row_id(event) : positional_id(event),
                  .type = text_of(row, roles[Role::event_type]).value_or(""),
                  .content_type = binding->content_type,
                  .transaction = event.transaction,
                  .ordinal = event.ordinal};
  if (message.id.empty()) throw InvalidEvent{"its id is NULL or empty"};
  message.id.insert(0, config_.id_prefix);
  if (const auto& payload = row.values[*roles[Role::payload]]) message.body = *payload;
  const auto created_at = creation_time(row, roles, message);
  if (const auto time = or_commit_time(created_at, event))
    message.timestamp = std::chrono::floor<std::chrono::seconds>(*time);

  add_headers(event, *binding, values, message);
  if (config_.mark_as_replay) message.headers.push_back({"outbox_replay", {true}});
  shape_body(event, values, created_at, message);
  move_long_properties(message);  // only now, so that a CloudEvent has its whole type
  if (event.queue) {
    message.exchange.clear();
    message.headers.push_back(
        {"outbox_routing_key", {std::exchange(message.routing_key, config_.to_queues[*event.queue].first)}});
  }
  if (config_.text_headers) {
    for (auto& header : message.headers) header.value = {header_text(header.value)};
  }
  return message;
}

// Each step wraps the last: the envelope holds the payload, the properties describe the envelope, and a CloudEvent is
// made of both.
void Mapping::shape_body(const Event& event, RowValues& values, std::optional<Timestamp> created_at, Message& message) {
  const auto& roles = binding_->roles;
  const auto& templates = binding_->templates;
  const auto payload = *roles[Role::payload];
  auto kind = event.row.values[payload] ? std::optional{(*layout_)[payload].kind} : std::nullopt;
  if (templates.envelope) {
    templates.envelope->wrap(message, kind, values, envelope_);
    kind = ColumnKind::json;
  }
  for (const auto& [property, text] : templates.properties)
    set_property(property, text.render(values).value_or(""), message);
  if (config_.format == Format::raw) return;

  CloudEventContext context{*templates.cloudevents_source.value().render(values, escape_for_uri),
                            or_commit_time(created_at, event)};
  if (config_.format == Format::cloudevents_binary)
    return to_binary_cloudevent(message, context, config_.cloudevents_prefix);
  // A backfill of this row would not know the commit time, and must give the same body.
  if (event.from_table && roles[Role::id]) context.time = created_at;
  to_structured_cloudevent(message, context, kind, cloudevent_);
}

bool Mapping::is_valid(const Event& event) {
  try {
    std::ignore = message(event);
    return true;
  } catch (const InvalidEvent&) {
    return false;
  }
}

std::string Mapping::row_id(const Event& event) {
  const auto* binding = bind(event);
  if (binding != nullptr) return text_of(event.row, binding->roles[Role::id]).value_or("");
  const auto chosen = config_.columns.find(Role::id);  // so that the operator can still find the row
  return text_of(event.row, find_column(*layout_, chosen == config_.columns.end() ? "id" : chosen->second))
      .value_or("");
}

Row Mapping::key_values(const Event& event) {
  Row keys{event.row.layout};
  const auto* binding = bind(event);
  keys.values.resize(event.row.values.size());
  for (std::size_t index = 0; index < keys.values.size(); ++index) {
    if (binding == nullptr || (binding->roles[Role::payload] != index && binding->roles[Role::headers] != index))
      keys.values[index] = event.row.values[index];
  }
  return keys;
}

// Only the stream shows a row as it was inserted. A time that stands for "none" is no mark.
bool Mapping::is_skipped(const Event& event) {
  if (!config_.skip_dispatched || !event.from_table || !event.transaction || event.shelved) return false;
  const auto* binding = bind(event);
  const auto mark = binding != nullptr ? text_of(event.row, binding->roles[Role::dispatched_at]) : std::nullopt;
  return mark && (*mark == "true" || carried_time(*mark) > Timestamp{});
}

// An event whose own id is the fault still needs a name in the log and for `parked add`.
std::string Mapping::message_id(const Event& event) {
  const auto id = row_id(event);
  const bool usable = !id.empty() && config_.id_prefix.size() + id.size() <= kLongestProperty && is_utf8(id);
  return config_.id_prefix + (usable || !event.transaction ? id : positional_id(event));
}

// Two keys that share a hash only wait for each other needlessly.
OrderingKey Mapping::ordering_key(const Event& event) {
  OrderingKey key = 0;
  if (const auto* binding = bind(event)) {
    for (const auto role : {Role::aggregate_type, Role::aggregate_id})
      key = stable_hash(text_of(event.row, binding->roles[role]).value_or(""), key);
  }
  return key;
}

Route Mapping::route(const Event& event) {
  const auto* binding = bind(event);
  if (binding == nullptr) return 0;
  try {
    RowValues values{event.row, binding->roles};
    const auto exchange = stable_hash(*binding->templates.exchange.render(values));
    // The top bits are left out, so that PostgreSQL's signed numbers sort as these do, and have a next one.
    return stable_hash(*binding->templates.routing_key->render(values), exchange) >> 2U;
  } catch (const InvalidEvent&) {
    return 0;
  }
}

std::optional<bool> Mapping::has_topic(const Event& event, std::span<const std::string> patterns) {
  const auto* binding = bind(event);
  if (binding == nullptr) return std::nullopt;
  try {
    RowValues values{event.row, binding->roles};
    const auto key = *binding->templates.routing_key->render(values);
    return std::ranges::any_of(patterns, [&](const std::string& pattern) { return matches_topic(pattern, key); });
  } catch (const InvalidEvent&) {
    return std::nullopt;
  }
}

std::optional<bool> Mapping::matches(const Event& event) {
  if (config_.matches.empty()) return true;
  const auto has_values = [&](const std::map<std::size_t, std::vector<std::string>>& by_column) {
    return std::ranges::all_of(by_column, [&](const auto& wanted) {
      const auto value = text_of(event.row, wanted.first);
      return value && std::ranges::find(wanted.second, *value) != wanted.second.end();
    });
  };
  if (const auto* binding = bind(event)) return has_values(binding->wanted);
  std::map<std::size_t, std::vector<std::string>> by_own_name;
  for (const auto& [name, value] : config_.matches) {
    const auto column = find_column(*layout_, name);
    if (!column) return std::nullopt;
    by_own_name[*column].push_back(value);
  }
  return has_values(by_own_name);
}

std::optional<std::vector<std::uint16_t>> Mapping::queues_for(const Event& event) {
  if (config_.to_queues.empty()) return std::nullopt;
  std::vector<std::uint16_t> queues;
  for (std::uint16_t index = 0; const auto& [name, patterns] : config_.to_queues) {
    const auto is_wanted = has_topic(event, patterns);
    if (!is_wanted) return std::vector{index};  // it may be, so it goes on to be reported as invalid
    if (*is_wanted) queues.push_back(index);
    ++index;
  }
  return queues;
}

}  // namespace outbox
