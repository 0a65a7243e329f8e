// Staging and finding undeliverable events.
#pragma once

#include <map>
#include <string>

#include "tests/support/sandbox.h"

namespace outbox::test {

inline const Strings kParkUnroutable = {"--on-unroutable", "park"};
inline const Strings kParkInvalid = {"--on-invalid", "park"};
inline const Strings kHoldInvalid = {"--on-invalid", "hold"};
inline const Strings kHoldRefused = {"--on-unroutable", "hold", "--on-nack", "hold"};
inline const Strings kHold = kHoldInvalid + kHoldRefused;

// SQL expressions by column name.
using Columns = std::map<std::string, std::string>;

// An aggregate that no other event has, so that none waits for this one.
inline const Columns::value_type kOwnAggregate = {"aggregate_id", "(1e6 + random() * 2e9)::integer"};

// Passes the relay's own checks, but makes the broker close the channel with 406.
inline const Columns kRefusedByTheBroker = {{"headers", R"('{"reply_to": "amq.rabbitmq.reply-to"}')"}, kOwnAggregate};
// Fails the relay's own checks.
inline const Columns kForbiddenHeader = {{"headers", R"('{"CC": ["elsewhere"]}')"}, kOwnAggregate};

// Inserts an "order.placed" event of aggregate 1 with that body, unless `columns` says otherwise. Returns its id.
std::string insert_event(Sandbox& box, int body, Columns columns = {});

// The same with that aggregate and event type.
std::string insert_for(Sandbox& box, int aggregate, int body, const std::string& type = "placed", Columns columns = {});

// Makes the queue "full" refuse what does not fit that length, or with a negative one take everything.
void limit_full_queue(Sandbox& box, int length);

// Waits until that many events are deferred.
void wait_until_deferred(Sandbox& box, int count);

// Runs `init`, and leaves kQueue bound to "order.placed" only, so that other event types are unroutable.
void init_for_placed_only(Sandbox& box);

// An expression over each parked entry, oldest first.
Strings parked(Sandbox& box, const std::string& expression = "message_id");
// The bodies of the deferred events, in the order of their entries.
Numbers deferred(Sandbox& box);

}  // namespace outbox::test
