#pragma once

#include <list>
#include <string>
#include <vector>

#include "base/message.h"
#include "base/units.h"
#include "publisher/amqp/rabbitmq.h"
#include "publisher/broker/address.h"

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

/// Turns messages into AMQP frames, so that many can leave in one write. amqp_basic_publish would take three writes
/// for each, block without a deadline, and find an over-long property only after half the message had gone.
class FrameEncoder {
 public:
  FrameEncoder(Bytes frame_size, Bytes max_message_size);

  /// Appends a persistent, mandatory publish. Throws InvalidEvent, leaving `out` as it was, if a limit is exceeded.
  void append_publish(const Message& message, std::string& out);

  static void append_heartbeat(std::string& out);

 private:
  std::size_t frame_size_;
  Bytes max_message_size_;
  std::string scratch_;
};

}  // namespace outbox
