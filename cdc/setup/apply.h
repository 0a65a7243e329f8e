#pragma once

#include <functional>
#include <string>

#include "cdc/catalog/slots.h"
#include "cdc/setup/plan.h"

// Carrying out the steps of a plan. Everything here blocks and throws Error.
namespace outbox {

using Report = std::function<void(const std::string&)>;

/// Replicas may all set up at once, so each waits its turn. The turn ends with the session.
void take_setup_turn(PgConnection& sql);

/// False if nothing was missing. Not for a migration.
bool apply_step(PgConnection& sql, const SetupStep& step);

/// Runs a statement that locks `table`, and tries again while writers keep that locked.
void query_when_unlocked(PgConnection& sql, const std::string& table, const std::string& statement);

/// Brings the schema outbox_relay to this release's version, from any earlier one or from nothing. `report` hears of
/// that, or of what subscribers need first.
void migrate(PgConnection& sql, const std::string& slot, MigrationConsent consent, const Report& report);

/// Only tells of that, or refuses as it would.
void preview_migration(PgConnection& sql, const std::string& slot, MigrationConsent consent, const Report& report);

/// Gives a slot that someone else has made its record, and the database its schema if it has none. It never migrates.
/// A record that exists gains the message prefix, so that no later relay passes over those messages.
/// Throws Error with the command for an administrator if this role may not do that.
void ensure_record(PgConnection& sql, const CaptureConfig& config, const Slot& slot);

}  // namespace outbox
