#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cdc/admin/init.h"
#include "cdc/pg/config.h"
#include "cdc/source/backfill_source.h"
#include "cdc/source/replay_source.h"
#include "publisher/amqp/address.h"
#include "publisher/amqp/topology.h"
#include "relay/mapping/mapping.h"
#include "relay/pipeline.h"
#include "telemetry/monitor.h"

namespace outbox {

struct Settings {
  DatabaseConfig database;
  BrokerConfig broker;
  MappingConfig mapping;
  PipelineConfig pipeline;
  Duration timeout = 30s;
  bool json = false;
  bool log_as_json = false;

  // init
  SetupOptions setup;
  bool with_postgres = true;
  bool with_amqp = true;
  bool print_sql = false;
  std::vector<QueueBinding> queues;

  // run
  bool drain = false;
  std::optional<ListenAddress> listen;
  bool wait_on_fatal = false;
  std::optional<Error> refusal;  ///< Why the other settings could not be read; see salvage_settings().

  // replay and backfill
  ReplayRequest replay;
  bool from_earliest = false;
  BackfillRequest backfill;
  bool all = false;
  bool dry_run = false;

  // teardown
  bool yes = false;
  bool force = false;

  std::vector<std::string> operands;  ///< The words after the verb.
};

/// One setting, which is at once a flag, an environment variable and a key of the configuration file.
struct Setting {
  enum class Form {
    single,
    flag,   ///< Takes no value on the command line, and true or false elsewhere.
    urls,   ///< Repeatable.
    pairs,  ///< Repeatable, each NAME=VALUE.
  };

  std::string_view name;
  Form form;
  std::string_view placeholder;
  std::string_view verbs;  ///< Those that take it as a flag, separated by spaces; empty for all.
  std::string_view help;
  /// Throws an Error that says what is wrong with the value. The caller adds where the value came from.
  std::function<void(Settings&, const std::string&)> apply;

  [[nodiscard]] bool repeatable() const { return form == Form::urls || form == Form::pairs; }
  [[nodiscard]] bool belongs_to(std::string_view verb) const;
  [[nodiscard]] std::string variable() const;
};

[[nodiscard]] std::span<const Setting> all_settings();

/// Fills in the defaults that depend on other settings, and refuses combinations that cannot work.
void complete(Settings& settings);

}  // namespace outbox
