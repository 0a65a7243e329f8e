#pragma once

#include <string>

#include "cli/settings/settings.h"

// Readers for the settings that name queues. Each throws Error.
namespace outbox::values {

void add_binding(Settings& settings, const std::string& text, QueueBinding::Owner owner);
void add_partitioned_queue(Settings& settings, const std::string& text);
void set_partitions(Settings& settings, const std::string& text);
/// For --to-queue.
void add_chosen_queue(Settings& settings, const std::string& text);

}  // namespace outbox::values
