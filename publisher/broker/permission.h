#pragma once

#include <string>
#include <string_view>

namespace outbox {

/// The command that lets a user do that much with one exchange or stream, and nothing else.
struct Permission {
  bool configure = false;
  bool read = false;
  bool covers_partitions = false;  ///< Of a super stream.

  /// It always allows writing.
  [[nodiscard]] std::string command(std::string_view vhost, std::string_view resource) const;
};

}  // namespace outbox
