#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>

#include "base/event.h"
#include "base/message.h"
#include "relay/mapping/binding.h"

namespace outbox {

/// Whether a header could steer routing or pass for one that the relay or the broker sets.
[[nodiscard]] bool is_reserved_header(std::string_view name);

/// From row to message. Each row is read by the columns that it had, so the table may change under a backlog.
class Mapping {
 public:
  explicit Mapping(MappingConfig general, std::vector<MappingConfig> sections = {})
      : configs_{std::move(general), std::move(sections)} {}

  /// From now on a column keeps the role that it had when its table was first accepted, whatever other columns a row
  /// has. Until then, each row is judged alone.
  void accept(const OutboxTables& tables);

  /// The same event always gives the same message. Throws InvalidEvent.
  [[nodiscard]] Message message(const Event& event);

  /// These also work on an invalid event.
  [[nodiscard]] bool is_valid(const Event& event);
  [[nodiscard]] std::string message_id(const Event& event);
  [[nodiscard]] std::string row_id(const Event& event);  ///< Without any prefix. Empty if it has none.
  /// The row without its payload and headers, which are large and no part of a key.
  [[nodiscard]] Row key_values(const Event& event);
  /// Whether --skip-dispatched passes over it.
  [[nodiscard]] bool is_skipped(const Event& event);
  /// Nothing if it keeps its order with no other event.
  [[nodiscard]] std::optional<OrderingKey> ordering_key(const Event& event);
  /// Its available_at. Nothing if it has none, or one that is not `slack` later than the row was made.
  [[nodiscard]] std::optional<Timestamp> due_time(const Event& event, Duration slack);
  /// What it shares with the events that are likely to be refused along with it.
  [[nodiscard]] Route route(const Event& event);
  /// Whether its row has a value in the dispatched_at.
  [[nodiscard]] bool is_marked(const Event& event);
  /// Nothing if it can have none.
  [[nodiscard]] std::optional<std::string> routing_key(const Event& event);
  /// Whether its routing key matches one of these topic patterns. Nothing if it can have none.
  [[nodiscard]] std::optional<bool> has_topic(const Event& event, std::span<const std::string> patterns);

  /// Whether its table is chosen, and it has the values of --match. Nothing if it cannot be mapped, and lacks a column
  /// of one of those names.
  [[nodiscard]] std::optional<bool> matches(const Event& event);
  /// For --to-queue: which of the queues get it. Nothing without that setting.
  [[nodiscard]] std::optional<std::vector<std::uint16_t>> queues_for(const Event& event);

 private:
  /// The settings, bound to the last row of one table or to the last logical message. Shapes come in long runs.
  struct Bound {
    std::shared_ptr<const Layout> layout;
    const OutboxTable* table = nullptr;  ///< Null for logical messages.
    const MappingConfig* config = nullptr;
    std::optional<Binding> binding;
    std::string failure;  ///< Why there is no binding.
  };

  const Bound& bind(const Event& event);
  [[nodiscard]] std::string full_id(const Event& event, const Bound& bound, const std::string& row_id) const;
  /// The table that the row was inserted into, before any dump and restore.
  [[nodiscard]] const OutboxTable& first_home_of(const OutboxTable& table, std::string_view row_id) const;
  void shape_body(const Event& event, const Bound& bound, RowValues& values, std::optional<Timestamp> created_at,
                  Message& message);

  MappingConfigs configs_;
  OutboxTables tables_{{0, {}}};
  std::unordered_map<TableNumber, Bound> rows_;
  Bound logical_messages_;
  std::string envelope_;  ///< These two hold the body of the last message.
  std::string cloudevent_;
};

}  // namespace outbox
