#pragma once

#include <string>

#include "cli/settings/settings.h"

// Readers for the settings of an endpoint. Their values may be secrets, so no Error repeats one.
namespace outbox::values {

/// Empty text chooses no endpoint.
void set_http_url(Settings& settings, const std::string& text);
void add_http_header(Settings& settings, const std::string& text);
void add_http_header_file(Settings& settings, const std::string& text);
void add_accepted_status(Settings& settings, const std::string& text);

}  // namespace outbox::values
