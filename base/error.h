#pragma once

#include <source_location>
#include <stdexcept>
#include <string>

namespace outbox {

enum class Fault {
  temporary,  ///< May work later.
  outdated,   ///< What was read from the catalog no longer describes the stream. A new connection reads it again.
  busy,       ///< Another process holds the slot.
  login,      ///< A server refused the credentials, or could not be trusted.
  config,     ///< Wrong usage or configuration.
  gap,        ///< Events may have been missed, or the history asked for is gone.
};

/// Every failure that a user can meet. what() is "cause; remedy". Neither part may hold a secret or a payload.
class Error : public std::runtime_error {
 public:
  Error(Fault fault, std::string cause, std::string remedy = {}, std::string sqlstate = {});

  [[nodiscard]] Fault fault() const { return fault_; }
  [[nodiscard]] const std::string& cause() const { return cause_; }
  [[nodiscard]] const std::string& remedy() const { return remedy_; }
  /// Empty unless PostgreSQL raised the error.
  [[nodiscard]] const std::string& sqlstate() const { return sqlstate_; }

 private:
  Fault fault_;
  std::string cause_;
  std::string remedy_;
  std::string sqlstate_;
};

/// One event cannot become a message that the destination would take. `--on-invalid` decides what follows.
class InvalidEvent : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// How far the relay had got with a server when something failed.
enum class Phase {
  never_connected,  ///< The server has not accepted this process yet.
  has_connected,    ///< It has, and the work can go on over a new connection.
  cannot_resume,    ///< The work ended with the connection, as a replay does with its temporary slot.
};

enum class Reaction {
  retry,     ///< After a back-off.
  stand_by,  ///< Nothing is wrong, so look again at a steady pace.
  stop,
};

/// The one decision between retry and stop.
[[nodiscard]] Reaction reaction_to(Fault fault, Phase phase);

[[nodiscard]] int exit_status(Fault fault);

/// Aborts if `condition` is false, in release builds too: a crash repeats events, but a wrong position loses them.
void invariant(bool condition, std::source_location where = std::source_location::current());

}  // namespace outbox
