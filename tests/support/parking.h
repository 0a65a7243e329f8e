// Staging and finding undeliverable events.
#pragma once

#include <map>
#include <string>

#include "tests/support/sandbox.h"

namespace outbox::test {

inline const Strings kParkUnroutable = {"--on-unroutable", "park"};
inline const Strings kParkInvalid = {"--on-invalid", "park"};

// SQL expressions by column name.
using Columns = std::map<std::string, std::string>;

// Passes the relay's own checks, but makes the broker close the channel with 406.
inline const Columns kRefusedByTheBroker = {{"headers", R"('{"reply_to": "amq.rabbitmq.reply-to"}')"}};
// Fails the relay's own checks.
inline const Columns kForbiddenHeader = {{"headers", R"('{"CC": ["elsewhere"]}')"}};

// Inserts an "order.placed" event of aggregate 1 with that body, unless `columns` says otherwise. Returns its id.
std::string insert_event(Sandbox& box, int body, Columns columns = {});

// Runs `init`, and leaves kQueue bound to "order.placed" only, so that other event types are unroutable.
void init_for_placed_only(Sandbox& box);

// An expression over each parked entry, oldest first.
Strings parked(Sandbox& box, const std::string& expression = "message_id");

}  // namespace outbox::test
