#pragma once

#include <functional>
#include <string>

#include "cdc/admin/delivery_state.h"
#include "cli/settings/settings.h"

namespace outbox {

/// What sets one verb that sends events again apart from the others.
struct Resend {
  std::string verb;
  Source& source;
  std::function<double(const Progress&)> fraction_done;
  /// The flags that select what is still to be sent; empty if the same command will do.
  std::function<std::string(const Progress&)> resume_flags;
  std::function<void(const Event&)> on_retired;
  const DeliveryState* delivery = nullptr;  ///< For a dry run to print.
  TableChoice tables = TableChoice::some;   ///< Whose rows may be cleaned up.
};

/// `given`, adapted to these verbs: they park only if that is asked for and never defer, and neither a dry run nor
/// --to-queue cleans up.
[[nodiscard]] Settings for_sending_again(Settings given);

/// The same for a replay or a backfill, which mark their messages and must overtake nothing that is set aside. Blocks;
/// throws Error.
[[nodiscard]] Settings for_repeating(const Settings& given);

/// Of settings that were so adapted.
[[nodiscard]] inline StoreNeeds resend_needs(const Settings& settings) {
  return {settings.cleanup, settings.pipeline.may_park()};
}

/// Sends all of the source, shows progress, and ends with the counts. If it cannot finish, it says where to resume and
/// throws Error.
Counts resend(const Settings& settings, const Resend& job);

}  // namespace outbox
