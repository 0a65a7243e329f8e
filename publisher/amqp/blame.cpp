#include "publisher/amqp/blame.h"

#include <utility>

#include "base/suggestion.h"
#include "publisher/amqp/rabbitmq.h"

namespace outbox {

Blame::Judgement Blame::judge(std::uint16_t reply_code, std::span<const Ticket> in_flight) {
  if (in_flight.empty()) return {Verdict::suspect};
  if (std::exchange(last_code_, reply_code) != reply_code) present_.clear();
  const bool again = present_.contains(in_flight.front());
  present_.erase(present_.begin(), present_.lower_bound(in_flight.front()));
  present_.insert(in_flight.begin(), in_flight.end());
  // The broker drops the confirms that it still owed, so the oldest may be innocent.
  if (in_flight.size() > 1) return {Verdict::suspect};

  // With a fixed exchange, 403 and 404 would hit every event alike, so they must not be parked or dropped.
  switch (reply_code) {
    case AMQP_NOT_FOUND:
      return {exchange_from_row_ ? Verdict::unroutable : Verdict::denied,
              exchange_from_row_ ? "declare that exchange"
                                 : "declare the exchange, for example with " + suggest("init --only amqp")};
    case AMQP_ACCESS_REFUSED:
      if (!again) return {Verdict::suspect};  // an OAuth token may have expired on the open connection
      return {exchange_from_row_ ? Verdict::rejected : Verdict::denied,
              "give the broker user write permission for that exchange and routing key"};
    case AMQP_PRECONDITION_FAILED:
      return {Verdict::rejected, "the message is invalid for this broker unless its limits are raised"};
    case AMQP_FRAME_ERROR:
    case AMQP_SYNTAX_ERROR:
    case AMQP_INTERNAL_ERROR:
      if (!again) return {Verdict::suspect};
      return {
          Verdict::harmful,
          "it did so twice over this message, which is therefore invalid; the broker's log says why, such as a header "
          "that a stream cannot take"};
    default: return {Verdict::denied, "see the broker's log"};
  }
}

}  // namespace outbox
