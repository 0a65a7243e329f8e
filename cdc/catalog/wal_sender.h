#pragma once

#include <optional>
#include <string>

#include "cdc/catalog/slots.h"

// What the server shows of a stream that does not move. Everything here blocks and throws Error.
namespace outbox {

/// An SQL expression: the slots that synchronized_standby_slots lists. It exists from PostgreSQL 17, a reload can
/// change it, and it holds back only failover slots.
inline constexpr std::string_view kListedStandbys =
    R"(string_to_array(translate(lower(current_setting('synchronized_standby_slots', true)), '" ', ''), ','))";

/// Names a listed standby that lacks the WAL up to `position`, with the remedy.
[[nodiscard]] std::optional<Error> standby_without(PgConnection& sql, Lsn position);

/// One look at the WAL sender that holds a slot.
struct SenderState {
  enum class Activity {
    working,       ///< On the CPU or at the disk.
    awaiting_wal,  ///< It believes that it has read all there is.
    waiting,       ///< For anything else.
  };

  Lsn flushed;  ///< How far the stream could be.
  Activity activity = Activity::working;
  std::string wait_event;
  std::optional<Error> stall_cause;  ///< It may be gone a moment later.
};

[[nodiscard]] SenderState observe_sender(PgConnection& sql, const Slot& slot);

/// The cause of a stall, if the server shows one that stays for two seconds without giving way. It needs no relay to be
/// running.
[[nodiscard]] std::optional<Error> find_server_stall(PgConnection& sql, const Slot& slot);

}  // namespace outbox
