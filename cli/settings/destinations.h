#pragma once

#include <string>
#include <string_view>

#include "cli/settings/settings.h"

// Which destination the settings choose, and which settings go with it. Both functions throw Error.
namespace outbox {

/// For a setting that was given, as `origin` says.
void require_applicable(std::string_view setting, const std::string& origin, const Settings& settings);

void refuse_destination_clashes(const Settings& settings);

}  // namespace outbox
