#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/message.h"
#include "relay/mapping/template.h"

namespace outbox {

/// Whether a body can stand in JSON only as base64. `kind` is that of the payload's column.
[[nodiscard]] bool needs_base64(const Message& message, ColumnKind kind);

/// Appends the body as a JSON value: as it is if its content type is JSON, and otherwise as a string. Throws
/// InvalidEvent if it is not the JSON that it claims to be.
void append_body_as_json(const Message& message, ColumnKind kind, std::string& out);

/// A JSON value whose strings are templates. A string that is just {payload} stands for the body.
class Envelope {
 public:
  /// Throws Error.
  explicit Envelope(std::string_view json);

  [[nodiscard]] Envelope bound_to(const Scope& scope) const;
  [[nodiscard]] std::vector<const Template*> templates() const;

  /// The body becomes `buffer`, which must outlive the message. `payload` is unset for NULL. Throws InvalidEvent.
  void wrap(Message& message, std::optional<ColumnKind> payload, RowValues& values, std::string& buffer) const;

 private:
  /// A string of the envelope, with the JSON since the last one.
  struct Part {
    std::string before;
    Template text;
    bool is_payload = false;
  };

  std::vector<Part> parts_;
  std::string tail_;
};

}  // namespace outbox
