#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/sink.h"
#include "publisher/http/config.h"

namespace outbox {

/// One event, encoded for HTTP.
struct EncodedEvent {
  Ticket ticket = 0;
  std::uint64_t key = 0;
  std::string id;
  HttpHeaders headers;  ///< None for a structured CloudEvent.
  std::string body;
  bool is_second_hand = false;
  Message::Request request;  ///< The events of a batch agree in this.
};

/// Throws InvalidEvent if the message cannot be encoded, or would not fit a request even alone.
[[nodiscard]] EncodedEvent encode_event(Ticket ticket, const Message& message, const EndpointConfig& config);

/// The request that carries them, without the operator's fixed headers. With --http-batch, even one goes in an array.
[[nodiscard]] HttpRequest make_request(std::span<const EncodedEvent> events, const EndpointConfig& config);

}  // namespace outbox
