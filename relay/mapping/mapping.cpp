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

std::optional<Timestamp> creation_time(const Event& event, const Roles& roles) {
  const auto text = text_of(event.row, roles[Role::created_at]);
  if (!text) return event.transaction ? std::optional{event.transaction->commit_time} : std::nullopt;
  const auto parsed = parse_time(*text);
  // AMQP's timestamp has no sign.
  if (!parsed || parsed->time < Timestamp{}) {
    throw InvalidEvent{fmt::format("its created_at, {}, is not a time from 1970 to 9999", cite(*text))};
  }
  return parsed->time;
}

HeaderTable headers_of(const Row& row, const Binding& binding) {
  HeaderTable headers;
  if (const auto column = binding.roles[Role::headers]; column && row.values[*column])
    headers = parse_headers(*row.values[*column]);
  // --header beats the row.
  std::erase_if(headers, [&](const Header& header) { return binding.headers.contains(header.name); });
  for (const auto& [name, value] : binding.headers) headers.push_back({name, {value.render(row)}});
  return headers;
}

std::string* property_named(std::string_view name, Message& message) {
  if (name == "correlation_id") return &message.correlation_id;
  if (name == "reply_to") return &message.reply_to;
  return name == "content_type" ? &message.content_type : nullptr;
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
  if (auto* property = property_named(header.name, message)) {
    if (const auto* number = std::get_if<std::int64_t>(&header.value.content)) {
      *property = std::to_string(*number);
    } else if (text != nullptr) {
      *property = *text;
    } else if (!std::holds_alternative<std::monostate>(header.value.content)) {
      throw InvalidEvent{fmt::format("its header {} sets a property, and is not a string", cite(header.name))};
    }
  }
  message.headers.push_back(std::move(header));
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
      const auto columns = event.from_table ? choices_for_row(*layout_, table_, config_.columns) : ColumnChoices{};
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

  Message message{.exchange = binding->exchange.render(row),
                  .routing_key = binding->routing_key.render(row),
                  .id = roles[Role::id] ? row_id(event) : positional_id(event),
                  .type = text_of(row, roles[Role::event_type]).value_or(""),
                  .content_type = binding->content_type,
                  .transaction = event.transaction,
                  .ordinal = event.ordinal};
  if (message.id.empty()) throw InvalidEvent{"its id is NULL or empty"};
  message.id.insert(0, config_.id_prefix);
  if (const auto& payload = row.values[*roles[Role::payload]]) message.body = *payload;
  const auto created_at = creation_time(event, roles);
  if (created_at) message.timestamp = std::chrono::floor<std::chrono::seconds>(*created_at);

  message.headers.reserve(6);
  for (const auto role : {Role::aggregate_type, Role::aggregate_id}) {
    if (auto value = text_of(row, roles[role]))
      message.headers.push_back({std::string{name_of(role)}, {std::move(*value)}});
  }
  const auto ours = message.headers.size();
  for (auto& header : headers_of(row, *binding)) add_header(std::move(header), ours, message);
  if (event.transaction) {
    message.headers.push_back({"outbox_lsn", {event.transaction->commit_lsn.str()}});
    message.headers.push_back({"outbox_seq", {static_cast<std::int64_t>(event.ordinal)}});
  }
  if (config_.mark_as_replay) message.headers.push_back({"outbox_replay", {true}});
  if (config_.format != Format::raw) apply_format(event, roles, created_at, message);
  if (event.queue) {
    message.exchange.clear();
    message.headers.push_back(
        {"outbox_routing_key", {std::exchange(message.routing_key, config_.to_queues[*event.queue].first)}});
  }
  return message;
}

void Mapping::apply_format(const Event& event, const Roles& roles, std::optional<Timestamp> time, Message& message) {
  if (config_.format == Format::cloudevents_binary) return to_binary_cloudevent(message, config_.cloudevents, time);
  // A backfill of this row would not know the commit time, and must give the same body.
  if (event.from_table && roles[Role::id] && !text_of(event.row, roles[Role::created_at])) time.reset();
  const auto payload = *roles[Role::payload];
  const auto kind = event.row.values[payload] ? std::optional{(*layout_)[payload].kind} : std::nullopt;
  to_structured_cloudevent(message, config_.cloudevents, time, kind, envelope_);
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

// An event whose own id is the fault still needs a name in the log and for `parked add`.
std::string Mapping::message_id(const Event& event) {
  const auto id = row_id(event);
  const bool usable = !id.empty() && config_.id_prefix.size() + id.size() <= 255 && is_utf8(id);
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
  try {
    // The top bits are left out, so that PostgreSQL's signed numbers sort as these do, and have a next one.
    return binding == nullptr ? 0
                              : stable_hash(binding->routing_key.render(event.row),
                                            stable_hash(binding->exchange.render(event.row))) >>
                                    2U;
  } catch (const InvalidEvent&) {
    return 0;
  }
}

std::optional<bool> Mapping::has_topic(const Event& event, std::span<const std::string> patterns) {
  const auto* binding = bind(event);
  if (binding == nullptr) return std::nullopt;
  try {
    const auto key = binding->routing_key.render(event.row);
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
