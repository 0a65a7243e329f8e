#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/units.h"
#include "publisher/stream/protocol.h"

namespace outbox::stream {

/// What a broker offers unless it is told otherwise.
inline constexpr Bytes kUsualFrameSize = mebibytes(1);

/// An encoded message.
struct Entry {
  std::string filter;  ///< Empty for none.
  std::string bytes;

  /// Throws InvalidEvent otherwise, since a message cannot span frames.
  void require_fit(Bytes frame_size) const;
};

/// The bytes that wait to be written. Messages that are added between two writes share frames.
class Outgoing {
 public:
  void add(std::string_view frame);
  /// `entry` must fit `frame_size`.
  void add(PublisherId publisher, PublishingId id, const Entry& entry, Bytes frame_size);

  [[nodiscard]] std::string_view unsent() const { return bytes_; }
  /// Call it after each attempt to write, also with 0: TLS may have taken the bytes in without saying so.
  void written(std::size_t count);

 private:
  /// The last frame, while more messages may join it.
  struct OpenFrame {
    std::size_t start;
    PublisherId publisher;
    bool has_filters;
    std::uint32_t messages = 0;
  };

  std::string bytes_;
  std::optional<OpenFrame> open_;
};

}  // namespace outbox::stream
