#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cdc/slot/capture.h"
#include "cdc/store/cleanup.h"

// What `init` makes in the database, and in which order. `init` runs these steps, and `init --print-sql` prints them.
namespace outbox {

/// The comment on a publication that is ours to drop.
inline constexpr std::string_view kMadeByInit = "made by outbox-relay init";

struct SetupStep {
  enum class Kind {
    table_schema,
    table,
    bookkeeping,
    positions,
    publication,
    arming,
    slot,
    conversion,
    record,
    position,
    history
  };

  Kind kind;
  std::string object;      ///< As reports name it.
  std::string is_missing;  ///< An SQL condition.
  std::string create;      ///< SQL statements, without a final semicolon.
  std::string remark;      ///< For the DBA who reads the script.
};

struct SlotPlan {
  std::optional<TableName> table;  ///< With its schema.
  Plugin plugin = Plugin::pgoutput;
  bool history = false;
  /// Whether the slots are failover slots from the start. SQL has no way to make them so afterwards.
  bool failover = false;
  std::optional<bool> detect_moves;  ///< See SetupOptions.
  bool extend_schema = false;
  bool has_several_tables = false;  ///< There is no `table` then. See cdc/admin/joining.h for how they are added.
};

/// An SQL expression: the publications that would take a new table of ours to their subscribers, or NULL. Those stop at
/// the first row of a table that they lack. A schema that `init` has only just made is no surprise to anyone's.
inline constexpr std::string_view kPublicationsOfOurSchema = R"((SELECT string_agg(quote_ident(pubname), ', ')
          FROM pg_publication_tables JOIN pg_publication pub USING (pubname)
         WHERE schemaname = 'outbox_relay' AND tablename = 'slots' AND EXISTS (SELECT FROM outbox_relay.slots)
           AND NOT EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = pub.oid AND prrelid = 'outbox_relay.slots'::regclass)))";

/// The tables that release 0.1.0 did not have, as a subscriber needs them.
[[nodiscard]] std::string added_tables_sql();

/// The default outbox table under this name, which must have its schema.
[[nodiscard]] std::vector<SetupStep> table_steps(const TableName& table);

/// Everything else. These are apart because only the table can show which plugin is able to serve it.
[[nodiscard]] std::vector<SetupStep> slot_steps(const CaptureConfig& config, const SlotPlan& plan);

/// The steps as a psql script that is safe to repeat, followed by the grants that `role` needs. Needs no server.
[[nodiscard]] std::string setup_script(const CaptureConfig& config, const SlotPlan& plan, bool create_table,
                                       const CleanupConfig& cleanup, const std::string& role);

}  // namespace outbox
