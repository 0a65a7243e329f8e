#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/finding.h"
#include "base/sink.h"
#include "telemetry/span.h"

namespace outbox {

/// A message as a dry run shows it.
struct Rehearsal {
  HeaderTable fields;
  HeaderTable headers;
  std::string body;
};

/// Where events go. This is all that a verb knows of it. Each folder beside this file has one kind.
class Destination {
 public:
  using Report = std::function<void(const std::string&)>;

  virtual ~Destination() = default;

  /// May block. The sink connects, and reconnects with back-off, by itself.
  [[nodiscard]] virtual std::unique_ptr<Sink> open_sink() const = 0;

  /// Throws Error if declare() could not work with these settings. It asks no server.
  virtual void require_declarable() const {}
  /// Creates what is missing, and reports each step. Blocks; throws Error.
  virtual void declare(const Report& report) const = 0;

  /// Delivers nothing and changes nothing. Blocks.
  virtual void check(Findings& findings) const = 0;

  /// What an operator has to know before sending events again, if anything.
  [[nodiscard]] virtual std::string caveat_of_resending() const { return {}; }

  /// Throws InvalidEvent if the sink would. It asks no server, and shows no secret.
  [[nodiscard]] virtual Rehearsal rehearse(const Message& message) = 0;

  [[nodiscard]] virtual SpanTarget span_target(const Message& message) const = 0;
};

}  // namespace outbox
