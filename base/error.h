#pragma once

#include <source_location>
#include <stdexcept>
#include <string>

namespace outbox {

enum class Fault {
  temporary,  ///< May work later.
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

/// One event cannot become a message that the broker would take. `--on-invalid` decides what follows.
class InvalidEvent : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The one decision between retry and stop. A login that has worked before is probably a secret in mid-rotation; one
/// that has never worked is probably a typo.
[[nodiscard]] bool worth_retrying(Fault fault, bool has_worked_before);

[[nodiscard]] int exit_status(Fault fault);

/// Aborts if `condition` is false, in release builds too: a crash repeats events, but a wrong position loses them.
void invariant(bool condition, std::source_location where = std::source_location::current());

}  // namespace outbox
