#pragma once

#include <list>
#include <vector>

#include "base/message.h"
#include "publisher/amqp/rabbitmq.h"

namespace outbox {

/// A HeaderTable in the library's form. It points into the original, which must outlive it.
class AmqpTable {
 public:
  /// Throws InvalidEvent for a name that is too long, which the library would silently corrupt.
  explicit AmqpTable(const HeaderTable& headers) : table_(convert(headers)) {}
  AmqpTable(const AmqpTable&) = delete;
  AmqpTable& operator=(const AmqpTable&) = delete;

  [[nodiscard]] const amqp_table_t& get() const { return table_; }

 private:
  amqp_table_t convert(const HeaderTable& headers);
  amqp_field_value_t convert(const HeaderValue& value);

  std::list<std::vector<amqp_table_entry_t>> tables_;
  std::list<std::vector<amqp_field_value_t>> arrays_;
  amqp_table_t table_;
};

/// Throws InvalidEvent, naming `what`, if `text` does not fit an AMQP short string.
amqp_bytes_t short_string(std::string_view what, std::string_view text);

}  // namespace outbox
