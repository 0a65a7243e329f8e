#include "cli/settings.h"

#include <algorithm>

#include "base/text.h"
#include "cdc/conninfo.h"
#include "cli/values.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

using enum Setting::Form;
using Text = const std::string&;

constexpr std::size_t kLongestAmqpName = 255;
constexpr std::size_t kLongestPath = 4096;

Template routing_template(Text text, const std::string& setting) {
  Template parsed{text, setting};
  if (parsed.fixed().value_or("").size() > kLongestAmqpName) values::refuse(text, "within AMQP's 255 bytes");
  return parsed;
}

void choose_column(Settings& s, Text text) {
  auto [name, column] = values::pair(text, "ROLE=NAME");
  const auto role = find_role(name);
  if (!role) values::refuse(name, "a role; the roles are " + list_roles());
  if (column.size() > 2 && column.starts_with('"') && column.ends_with('"'))
    column = column.substr(1, column.size() - 2);
  s.mapping.columns[*role] = column;
}

// clang-format off
std::vector<Setting> connection_settings() {
  return {
    {"config", single, "FILE", "", "TOML file of settings",
     [](Settings& s, Text v) { s.config_file = v; }},
    {"postgres", single, "URL", "", "libpq URL or key=value string (default: the PG* variables)",
     [](Settings& s, Text v) { validate_conninfo(s.database.address.conninfo = trim(v)); }},
    {"amqp", urls, "URL", "", "broker; repeat for several, tried in turn (default: amqp://localhost)",
     [](Settings& s, Text v) { s.broker.addresses.push_back(BrokerAddress::parse(v)); }},
    {"slot", single, "NAME", "", "replication slot (default: outbox_relay)",
     [](Settings& s, Text v) { s.database.slot = values::slot_name(trim(v)); }},
    {"table", single, "NAME", "", "outbox table, as SQL spells it (default: outbox)",
     [](Settings& s, Text v) { s.database.table = TableName::parse(v); }},
    {"publication", single, "NAME", "", "publication, for pgoutput (default: the slot's name)",
     [](Settings& s, Text v) { s.database.publication = values::name(v, 63); }},
  };
}

std::vector<Setting> message_settings() {
  return {
    {"exchange", single, "TEMPLATE", "", "exchange; '' is the default exchange (default: outbox)",
     [](Settings& s, Text v) { s.mapping.exchange = routing_template(v, "--exchange"); }},
    {"routing-key", single, "TEMPLATE", "", "routing key (default: {aggregate_type}.{event_type})",
     [](Settings& s, Text v) { s.mapping.routing_key = routing_template(v, "--routing-key"); }},
    {"column", pairs, "ROLE=NAME", "", "give a column a role, or with no name give the role to none", choose_column},
  };
}

std::vector<Setting> tuning_settings() {
  return {
    {"max-in-flight", single, "COUNT", "", "most unsettled events (default: 8192)",
     [](Settings& s, Text v) { s.pipeline.limits.events = values::number(v, 1, 1'000'000); }},
    {"max-in-flight-bytes", single, "SIZE", "", "most bytes of unsettled events (default: 8MiB)",
     [](Settings& s, Text v) { s.pipeline.limits.bytes = values::size(v); }},
    {"grace-period", single, "TIME", "", "how long a stop waits for what is in flight (default: 10s)",
     [](Settings& s, Text v) { s.pipeline.grace_period = values::duration(v, 0s); }},
    {"timeout", single, "TIME", "", "longest SQL statement, and longest stall of a verb that ends (default: 30s)",
     [](Settings& s, Text v) { s.timeout = values::duration(v); }},
    {"confirm-timeout", single, "TIME", "", "how long the broker may take to confirm (default: 30s)",
     [](Settings& s, Text v) { s.broker.confirm_timeout = values::duration(v, 100ms); }},
    {"heartbeat", single, "TIME", "", "AMQP heartbeat; a broker silent for two is gone (default: 10s)",
     [](Settings& s, Text v) { s.broker.heartbeat = values::duration(v, 1s, 1h); }},
    {"check-interval", single, "TIME", "", "how often the slot and the table are checked (default: 5s)",
     [](Settings& s, Text v) { s.database.check_interval = values::duration(v, 10ms); }},
  };
}

std::vector<Setting> verb_settings() {
  return {
    {"only", single, "postgres|amqp", "init", "set up just one of the servers",
     [](Settings& s, Text v) {
       s.with_postgres = values::choice<bool>(v, {{"postgres", true}, {"amqp", false}});
       s.with_amqp = !s.with_postgres;
     }},
    {"plugin", single, "wal2json|pgoutput", "init", "plugin of a new slot (default: wal2json if it can serve)",
     [](Settings& s, Text v) {
       s.setup.plugin = values::choice<Plugin>(v, {{"wal2json", Plugin::wal2json}, {"pgoutput", Plugin::pgoutput}});
     }},
    {"queue", pairs, "NAME=PATTERN", "init", "declare a quorum queue and bind it; repeatable",
     [](Settings& s, Text v) {
       const auto [queue, pattern] = values::pair(v, "NAME=PATTERN, such as orders='order.#'");
       if (pattern.size() > kLongestAmqpName) values::refuse(pattern, "within AMQP's 255 bytes");
       s.queues.push_back({values::name(queue, kLongestAmqpName), pattern});
     }},
    {"create-table", flag, "", "init", "create the table although its name is not outbox",
     [](Settings& s, Text v) { s.setup.create_table = values::flag(v); }},
    {"print-sql", flag, "", "init", "print the SQL for a DBA, with the grants, and change nothing",
     [](Settings& s, Text v) { s.print_sql = values::flag(v); }},
    {"accept-gap", flag, "", "init", "go on although events may have been missed",
     [](Settings& s, Text v) { s.setup.accept_gap = values::flag(v); }},
    {"drain", flag, "", "run", "deliver what was committed before the start, then exit",
     [](Settings& s, Text v) { s.drain = values::flag(v); }},
    {"json", flag, "", "status", "print JSON",
     [](Settings& s, Text v) { s.json = values::flag(v); }},
  };
}
// clang-format on

}  // namespace

bool Setting::belongs_to(std::string_view verb) const {
  const auto owners = split(verbs, ' ');
  return verbs.empty() || std::ranges::find(owners, verb) != owners.end();
}

std::string Setting::variable() const {
  auto spelled = "OUTBOX_RELAY_" + replace_all(name, "-", "_");
  for (char& letter : spelled) letter = static_cast<char>(std::toupper(letter));
  return spelled;
}

std::span<const Setting> all_settings() {
  static const auto settings = [] {
    std::vector<Setting> all;
    for (const auto& group : {connection_settings(), message_settings(), tuning_settings(), verb_settings()}) {
      all.insert(all.end(), group.begin(), group.end());
    }
    return all;
  }();
  return settings;
}

void complete(Settings& settings) {
  auto& database = settings.database;
  if (database.publication.empty()) database.publication = database.slot;
  database.address.timeout = settings.timeout;
  database.map_columns = [mapping = settings.mapping](const Layout& layout) { return map_columns(layout, mapping); };
  if (database.table == DatabaseConfig{}.table || database.table == TableName{"public", "outbox"})
    settings.setup.create_table = true;
  if (settings.broker.addresses.empty()) settings.broker.addresses.emplace_back();
  settings.broker.exchange_from_row = !settings.mapping.exchange.fixed();
}

}  // namespace outbox
