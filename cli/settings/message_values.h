#pragma once

#include <string>

#include "cli/settings/settings.h"

// Readers for the settings that shape a message. Like those in values.h, they throw an Error that cites the value.
// What is allowed but looks like a slip goes into Settings::warnings.
namespace outbox::values {

/// A column's name needs no quotes, but people who think in SQL add them.
[[nodiscard]] std::string column_name(const std::string& text);

/// For the exchange or the routing key.
[[nodiscard]] Template route(Settings& settings, const std::string& text, const std::string& setting);

void set_ordering_key(Settings& settings, const std::string& text);
void choose_column(Settings& settings, const std::string& text);
void add_header(Settings& settings, const std::string& text);
void add_property(Settings& settings, const std::string& text);
void set_envelope(Settings& settings, const std::string& text);
void set_cloudevents_source(Settings& settings, const std::string& text);
void set_cloudevents_prefix(Settings& settings, const std::string& text);

}  // namespace outbox::values
