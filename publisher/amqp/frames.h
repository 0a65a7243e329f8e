#pragma once

#include <string>

#include "base/message.h"
#include "base/units.h"

namespace outbox {

inline constexpr Bytes kPreferredFrameSize{131'072};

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
