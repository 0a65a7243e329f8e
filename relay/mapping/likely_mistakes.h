#pragma once

#include <span>
#include <string>

#include "base/finding.h"
#include "relay/mapping/binding.h"

namespace outbox {

/// Warnings about settings that fit the table, but probably do not make the message that was meant. `used` names the
/// columns that a message is built from.
[[nodiscard]] Findings likely_mistakes(const Layout& layout, const MappingConfig& config, const Binding& binding,
                                       std::span<const std::string> used);

}  // namespace outbox
