#include "cdc/pg/sqlstate.h"

#include <array>
#include "base/suggestion.h"

namespace outbox {
namespace {

struct Rule {
  std::string_view prefix;
  Fault fault;
  std::string_view remedy;
  std::string_view command;  ///< Follows the remedy.
};

// The first match applies. A state that is not listed, such as a lost connection or a shutdown, is temporary.
constexpr std::array kRules{
    Rule{"55006", Fault::busy, "stop the other reader; this shows who it is: ", "status"},
    Rule{"53400", Fault::temporary,
         "raise that limit; for slots, drop an unused one, or raise max_replication_slots and restart PostgreSQL"},
    Rule{"53300", Fault::temporary, "close idle connections, or raise max_connections or max_wal_senders"},
    Rule{"57014", Fault::temporary, "if the server is only slow, allow longer with --timeout"},
    Rule{"28", Fault::login, "check the user and password in --postgres, and pg_hba.conf"},
    Rule{"3D", Fault::login, "check the database name in --postgres"},
    Rule{"42501", Fault::config,
         "row-level security needs BYPASSRLS; otherwise this prints the grants that a DBA can run: ",
         "init --print-sql"},
    Rule{"22P05", Fault::config, "a row holds a character that has no UTF-8 form; see docs/recovery.md"},
    Rule{"0A", Fault::config, ""},
    Rule{"22", Fault::config, ""},
    Rule{"3F", Fault::config, ""},
    Rule{"42", Fault::config, ""},
};

}  // namespace

Error postgres_error(const std::string& sqlstate, const std::string& cause, std::string_view hint) {
  for (const auto& rule : kRules) {
    if (sqlstate.starts_with(rule.prefix)) {
      return {
          rule.fault, cause,
          std::string{rule.remedy.empty() ? hint : rule.remedy} + (rule.command.empty() ? "" : suggest(rule.command)),
          sqlstate};
    }
  }
  return {Fault::temporary, cause, std::string{hint}, sqlstate};
}

}  // namespace outbox
