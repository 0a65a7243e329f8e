#pragma once

#include <string>
#include <vector>

#include "cdc/slot/capture.h"

// What a slot needs in the database, and in which order. `init` applies these steps, `init --print-sql` prints them,
// and `run` applies some to a slot that has no record. Each is safe to repeat. Nothing here touches a server.
namespace outbox {

/// The comment on a publication that is ours to drop.
inline constexpr std::string_view kMadeByInit = "made by outbox-relay init";

struct SetupStep {
  enum class Kind {
    migration,
    table,
    publication,
    publishing,
    slot,
    record,
    widening,
    wildcards,
    joining,
    guarding,
    history,
    privileges
  };

  Kind kind;
  std::string object;  ///< As reports name it.
  std::string remark;  ///< For the DBA who reads the script.
  /// Most steps have these two: an SQL condition, and the PL/pgSQL to run in one transaction if it holds. For a slot or
  /// its history, that is a select list instead.
  std::string is_missing;
  std::string create;
  /// The others have a query, whose rows name a table and the statement to run for it in a transaction of its own.
  std::string for_each_table;

  /// The first two as one statement.
  [[nodiscard]] std::string statement() const;
};

struct SetupPlan {
  const CaptureConfig& config;
  Selection tables;
  Selection sections;
  std::vector<TableName> tables_to_create;  ///< With their schemas.
  Plugin plugin = Plugin::pgoutput;
  bool history = false;
  bool failover = false;       ///< For new slots. SQL has no way to make one a failover slot afterwards.
  bool extend_schema = false;  ///< See publications_to_subscribers_sql().
  bool accept_gap = false;     ///< A slot, a record or a table that is gone may be made again.

  [[nodiscard]] std::vector<SetupStep> steps() const;

  /// PL/pgSQL that puts the selected tables into an empty roster, as if they had been there from the start.
  [[nodiscard]] std::string enter_tables_sql() const;
};

/// What the user has allowed a migration, as in SetupPlan.
struct MigrationConsent {
  bool extend_schema = false;
  bool accept_gap = false;
};

/// The SQLSTATE with which a migration refuses to hide a gap.
inline constexpr std::string_view kLostTablesState = "OR003";

/// One for each version of the schema, oldest first.
[[nodiscard]] std::vector<SetupStep> migration_steps(const std::string& slot, MigrationConsent consent);

/// An SQL expression: the publications that would take a new table of ours to subscribers, or NULL. A subscriber stops
/// at the first row of a table that it lacks.
[[nodiscard]] std::string publications_to_subscribers_sql(const std::string& slot);

/// What each of them has to run first.
[[nodiscard]] std::string subscriber_sql();

/// PL/pgSQL as one statement.
[[nodiscard]] std::string do_block(const std::string& body);

}  // namespace outbox
