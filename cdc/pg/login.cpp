#include "cdc/pg/login.h"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <vector>

#include "base/text.h"
#include "cdc/pg/names.h"
#include "cdc/pg/sqlstate.h"

namespace outbox {
namespace {

/// libpq's parallel arrays. A later entry beats an earlier one, so our defaults go before the user's string.
class Parameters {
 public:
  Parameters(const PostgresAddress& address, bool replication)
      : password_(address.password_file.empty() ? "" : read_secret(address.password_file, "--postgres-password-file")),
        name_(address.client_name.substr(0, 63)) {  // the server would cut it too, with a notice on stderr
    add("fallback_application_name", name_.c_str());
    // Even a default of ours would beat the user's variable.
    if (std::getenv("PGCONNECT_TIMEOUT") == nullptr) add("connect_timeout", "5");
    if (std::getenv("PGTARGETSESSIONATTRS") == nullptr) add("target_session_attrs", "primary");
    // The kernel would take two hours to notice a server that has vanished.
    add("keepalives_idle", "15");
    add("keepalives_interval", "5");
    add("keepalives_count", "3");
    // libpq expands this into the user's whole connection string, and ignores the empty values after it.
    add("dbname", address.conninfo.c_str());
    add("dbname", address.database.c_str());  // only the first is expanded
    add("password", password_.c_str());
    add("host", address.host.c_str());
    add("hostaddr", address.host_address.c_str());
    add("port", address.port.c_str());
    if (address.may_be_standby) add("target_session_attrs", "any");
    // A pooler would refuse the very parameter, before it could be recognised as one.
    const bool asked_for = address.conninfo.find("replication=") != std::string::npos;
    if (replication || asked_for) add("replication", replication ? "database" : "false");
    add(nullptr, nullptr);
  }
  Parameters(const Parameters&) = delete;
  Parameters& operator=(const Parameters&) = delete;

  [[nodiscard]] PGconn* start() const { return PQconnectStartParams(keys_.data(), values_.data(), 1); }
  [[nodiscard]] PGPing ping() const { return PQpingParams(keys_.data(), values_.data(), 1); }

 private:
  void add(const char* key, const char* value) {
    keys_.push_back(key);
    values_.push_back(value);
  }

  std::string password_;
  std::string name_;
  std::vector<const char*> keys_;
  std::vector<const char*> values_;
};

/// In verbose form a server's refusal reads "FATAL:  28P01: text". With several hosts, the last one speaks.
std::string sqlstate_in(std::string_view message) {
  const auto words = split(message, ' ');
  for (auto word = words.rbegin(); word != words.rend() && word + 1 != words.rend(); ++word) {
    const bool shaped = word->size() == 6 && word->find_first_not_of("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ") == 5 &&
                        word->back() == ':' && std::isdigit(static_cast<unsigned char>(word->front())) != 0;
    if (shaped && (word + 1)->ends_with(':')) return std::string{word->substr(0, 5)};
  }
  return "";
}

}  // namespace

PGconn* log_in(const PostgresAddress& address, bool replication) {
  const Parameters parameters{address, replication};
  std::unique_ptr<PGconn, decltype(&PQfinish)> connection{parameters.start(), PQfinish};
  // libpq tells the SQLSTATE of a failed login only in verbose messages, and verbosity can only be set on an existing
  // handle. So the handle is made first, and PQreset does the blocking login, which honours connect_timeout per host.
  const bool attempted = PQstatus(connection.get()) != CONNECTION_BAD;
  if (attempted) {
    // libpq would write a warning at login straight to stderr, which may block and may be JSON.
    PQsetNoticeProcessor(connection.get(), [](void*, const char*) {}, nullptr);
    PQsetErrorVerbosity(connection.get(), PQERRORS_VERBOSE);
    PQreset(connection.get());
    PQsetErrorVerbosity(connection.get(), PQERRORS_TERSE);
  }
  if (PQstatus(connection.get()) == CONNECTION_OK) return connection.release();

  const auto message = last_error(connection.get());
  const auto cause = "no connection to PostgreSQL: " + message;
  if (const auto sqlstate = sqlstate_in(message); !sqlstate.empty()) {
    if (replication && sqlstate == "42501")
      throw Error{Fault::login, cause, "ALTER ROLE " + show_name(PQuser(connection.get())) + " REPLICATION", sqlstate};
    throw postgres_error(sqlstate, cause);
  }
  // libpq itself gave up for want of a password, so there is no SQLSTATE.
  if (PQconnectionNeedsPassword(connection.get()) != 0) throw postgres_error("28P01", cause);
  // These have no SQLSTATE or code of any kind. The program sets no locale, so libpq's wording is fixed.
  const auto mentions = [&](const char* words) { return message.find(words) != std::string::npos; };
  if (mentions("certificate") || mentions("private key") || mentions(" alert ") || mentions("SSL was required")) {
    throw Error{Fault::login, cause, "check the host name, sslmode, sslrootcert, sslcert and sslkey in --postgres"};
  }
  // If another host is away, it may be the primary.
  if (mentions("server is in hot standby mode") && std::ranges::count(message, ';') == 0) throw standby_refusal();
  if (!attempted && parameters.ping() == PQPING_NO_ATTEMPT) throw Error{Fault::config, cause, "correct --postgres"};
  throw Error{Fault::temporary, cause, "check --postgres and that the server is running"};
}

Error standby_refusal() {
  return {Fault::login, "the PostgreSQL server is a replica, where the relay cannot record its position",
          "give --postgres the primary, or list all hosts there without target_session_attrs"};
}

PGPing ping(PostgresAddress address) {
  address.password_file.clear();  // the server answers before it asks for one
  return Parameters{address, false}.ping();
}

std::string last_error(const PGconn* connection) {
  std::vector<std::string> lines;
  for (const auto line : split(PQerrorMessage(connection), '\n')) {
    // Indented lines are libpq's guesses at a cause, and LOCATION is a line of the server's source.
    if (line.empty() || line.starts_with('\t') || line.starts_with("LOCATION:")) continue;
    lines.push_back(replace_all(line, "  ", " "));
  }
  return join(lines, "; ");
}

}  // namespace outbox
