#include "cli/verbs/verbs.h"

#include <fmt/core.h>

#include <array>

#include "base/text.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

constexpr std::array kVerbs{
    Verb{"init", "", "Create what is missing: table, slots, publication, exchange",
         "outbox-relay init --postgres postgresql://app@db/shop --amqp amqp://mq --queue orders='order.#'\n"
         "outbox-relay init --print-sql --table app.outbox > for-the-dba.sql",
         init},
    Verb{"check", "", "Test the database, slot, table and broker, and print each fix", "outbox-relay check", check},
    Verb{"run", "", "Relay events until stopped",
         "outbox-relay run --postgres postgresql://relay@db/shop --amqp amqp://relay@mq\n"
         "outbox-relay run --config relay.toml --drain",
         run},
    Verb{"status", "", "Show the slot's position, lag, retained WAL and holder", "outbox-relay status --json", status},
    Verb{"replay", "", "Publish again from WAL history, in commit order",
         "outbox-relay replay --from-lsn 16/B374D848\n"
         "outbox-relay replay --since 90m --match aggregate_type=order --exchange '' --routing-key billing",
         replay},
    Verb{"backfill", "", "Publish rows that are in the table",
         "outbox-relay backfill --where 'dispatched_at IS NULL' --after-confirm mark\n"
         "outbox-relay backfill --all --dry-run",
         backfill},
    Verb{"parked", "list | add ID | retry ID... | discard ID...", "Work on events that were set aside",
         "outbox-relay parked list\noutbox-relay parked retry --all", parked},
    Verb{"teardown", "", "Drop the relay's slots and bookkeeping", "outbox-relay teardown --yes", teardown},
    Verb{"healthcheck", "", "Ask a relay on this host for /healthz", "outbox-relay healthcheck --listen :9464",
         healthcheck},
};

std::string indented(std::string_view lines) { return "  " + replace_all(lines, "\n", "\n  ") + "\n"; }

std::string flag_lines(const std::function<bool(const Setting&)>& wanted) {
  std::string lines;
  for (const auto& setting : all_settings()) {
    if (wanted(setting))
      lines += fmt::format("  {:<32} {}\n", fmt::format("--{} {}", setting.name, setting.placeholder), setting.help);
  }
  return lines;
}

}  // namespace

std::span<const Verb> all_verbs() { return kVerbs; }

std::string help_text(const Verb* verb) {
  std::string text;
  if (verb == nullptr) {
    text =
        "Relays inserts into a PostgreSQL outbox table to RabbitMQ.\n\n"
        "Usage: outbox-relay VERB [FLAGS]\n       outbox-relay VERB --help\n       outbox-relay --version\n\nVerbs:\n";
    for (const auto& each : kVerbs) text += fmt::format("  {:<12} {}\n", each.name, each.summary);
    text += "\nExamples:\n";
    for (const auto& each : kVerbs) text += indented(split(each.examples, '\n').front());
  } else {
    text = fmt::format("{}.\n\nUsage: outbox-relay {} {}{}[FLAGS]\n\nExamples:\n{}", verb->summary, verb->name,
                       verb->operands, verb->operands.empty() ? "" : " ", indented(verb->examples));
    const auto own =
        flag_lines([&](const Setting& setting) { return !setting.verbs.empty() && setting.belongs_to(verb->name); });
    if (!own.empty()) text += "\nFlags:\n" + own;
  }
  return text + "\nFlags of every verb:\n" + flag_lines([](const Setting& setting) { return setting.verbs.empty(); }) +
         "\nEvery flag is also a variable (OUTBOX_RELAY_ROUTING_KEY) and a key in the --config file (routing_key).\n"
         "Exit status: 0 done, 1 may work later, 2 wrong usage or configuration, 3 events may have been missed.\n";
}

void say(const std::string& line) {
  fmt::print("{}\n", log::printable(line));
  std::ignore = std::fflush(stdout);
}

}  // namespace outbox
