#include "cdc/pg/connection.h"

#include <fmt/core.h>
#include <libpq-fe.h>
#include <openssl/ssl.h>

#include <array>
#include <map>
#include <thread>
#include "base/signals.h"
#include "base/text.h"
#include "base/wait.h"
#include "cdc/pg/login.h"
#include "cdc/pg/sqlstate.h"

namespace outbox {
namespace {

/// The server's own timeout should come first, since it leaves the session usable and says what was cancelled.
constexpr Duration kAllowanceForTheServer = 2s;

std::string field_of(const PGresult* result, int code) {
  const char* value = PQresultErrorField(result, code);
  return value == nullptr ? "" : value;
}

std::optional<Error> failure_of(const Result& result) {
  if (PQresultStatus(result.get()) != PGRES_FATAL_ERROR) return std::nullopt;
  auto message = field_of(result.get(), PG_DIAG_MESSAGE_PRIMARY);
  if (message.empty()) message = split(PQresultErrorMessage(result.get()), '\n').front();
  return postgres_error(field_of(result.get(), PG_DIAG_SQLSTATE), "PostgreSQL: " + message,
                        field_of(result.get(), PG_DIAG_MESSAGE_HINT));
}

}  // namespace

Result::Result(pg_result* result) : result_(result, PQclear) {}

int Result::size() const { return PQntuples(get()); }

std::optional<std::string_view> Result::value(int column, int row) const {
  if (PQgetisnull(get(), row, column) != 0) return std::nullopt;
  return std::string_view{PQgetvalue(get(), row, column), static_cast<std::size_t>(PQgetlength(get(), row, column))};
}

std::string Result::text(const char* column, int row) const {
  const int index = PQfnumber(get(), column);
  invariant(index >= 0 && row < size());
  return std::string{value(index, row).value_or("")};
}

std::int64_t Result::number(const char* column, int row) const {
  return parse_integer<std::int64_t>(text(column, row)).value_or(0);
}

PgConnection::PgConnection(const PostgresAddress& address, Mode mode)
    : address_(address), connection_(log_in(address, mode == Mode::replication), PQfinish) {
  PQsetNoticeReceiver(get(), on_notice, this);
  // Blocking calls have no deadline, so all waiting is done here, with one.
  PQsetnonblocking(get(), 1);
  pin_settings(mode);
}

// Both plugins print values with the session's settings, so a role's DateStyle would change messages, and its
// bytea_output would corrupt them. Timeouts that are meant for applications would end our idle connections.
void PgConnection::pin_settings(Mode mode) {
  constexpr int kOldestServer = 140000;
  if (server_version() < kOldestServer) {
    throw Error{Fault::config, fmt::format("PostgreSQL {} is too old", server_version() / 10000), "use 14 or later"};
  }
  if (std::string_view{PQparameterStatus(get(), "in_hot_standby")} == "on" && !address_.may_be_standby)
    throw standby_refusal();
  const auto session = query(
      "SELECT pg_catalog.pg_backend_pid() AS pid, pg_catalog.current_setting('search_path') AS path, name "
      "FROM pg_catalog.unnest(pg_catalog.array_append(pg_catalog.current_schemas(false), 'public')) name");
  backend_pid_ = static_cast<int>(session.number("pid"));
  user_search_path_ = session.text("path");
  for (int row = 0; row < session.size(); ++row) user_schemas_.push_back(session.text("name", row));
  // A pooler makes up the process id that it announces. The settings below must not leak into its shared sessions.
  if (backend_pid_ != PQbackendPID(get()) && !address_.trust_proxy) {
    throw Error{Fault::config, "a connection pooler, such as PgBouncer, or a proxy is in the way",
                "give --postgres the server's own host and port, or add --trust-proxy if it is a proxy that gives each "
                "client a session of its own, as Neon's does"};
  }
  // A SQL_ASCII database may hold any bytes, and would refuse to send as UTF8 those that are not.
  const bool unconverted = std::string_view{PQparameterStatus(get(), "server_encoding")} == "SQL_ASCII";
  query(fmt::format(
      "SET search_path = pg_catalog, pg_temp;"
      // Our statements are small, but over many tables the planner takes them for worth compiling, each time.
      "SET jit = off;"
      // Asked for by pattern, since new versions add timeouts. The reader deals with that of the WAL sender.
      "SELECT set_config(name, '0', false) FROM pg_settings"
      " WHERE name ~ '^[^.]*_timeout$' AND context = 'user' AND name <> 'wal_sender_timeout';"
      "SET client_encoding = '{}'; SET bytea_output = hex; SET DateStyle = ISO; SET TimeZone = UTC;"
      "SET IntervalStyle = postgres; SET extra_float_digits = 3; SET standard_conforming_strings = on;"
      "SET client_min_messages = warning; SET default_transaction_isolation = 'read committed';"
      "SET default_transaction_read_only = off; SET exit_on_error = off; SET quote_all_identifiers = off;"
      "SET statement_timeout = {};"
      // A row that row security hides must be an error, not a row that is quietly passed over.
      "SET row_security = off;"
      // Our own commits must reach the disk, but need not wait for a standby.
      "SET synchronous_commit = local;"
      // A statement must not go on for a process that was killed. Not every system lets the server notice that.
      "SELECT set_config('client_connection_check_interval', '{}', false) WHERE version() LIKE '%linux%'",
      unconverted ? "SQL_ASCII" : "UTF8", mode == Mode::sql ? address_.timeout.count() : 0,
      mode == Mode::sql ? 250 : 0));
}

void PgConnection::on_notice(void* self, const pg_result* notice) {
  auto& connection = *static_cast<PgConnection*>(self);
  // PostgreSQL 18 only warns where older versions fail. The text is translated, but the function's name is not.
  if (field_of(notice, PG_DIAG_SOURCE_FUNCTION) == "LoadPublications") connection.skipped_publication_ = true;
  if (field_of(notice, PG_DIAG_SEVERITY_NONLOCALIZED) == "FATAL") {
    connection.last_words_ = field_of(notice, PG_DIAG_MESSAGE_PRIMARY);
  }
}

Result PgConnection::query(const std::string& sql, const Parameters& parameters) {
  std::vector<const char*> values;
  values.reserve(parameters.size());
  for (const auto& parameter : parameters) values.push_back(parameter.c_str());
  const auto count = static_cast<int>(values.size());
  const int sent = values.empty()
                       ? PQsendQuery(get(), sql.c_str())
                       : PQsendQueryParams(get(), sql.c_str(), count, nullptr, values.data(), nullptr, nullptr, 0);
  if (sent == 0) throw lost_connection();

  const auto deadline = Clock::now() + address_.timeout + kAllowanceForTheServer;
  Result last{nullptr};
  std::optional<Error> failure;
  // All results are read even after an error, or the connection could not be used again. START_REPLICATION has no last
  // one.
  while (PQresultStatus(last.get()) != PGRES_COPY_BOTH) {
    await_answer(deadline);
    Result next{PQgetResult(get())};
    if (next.get() == nullptr) break;
    if (!failure) failure = failure_of(next);
    // FATAL and PANIC end the session.
    if (failure && field_of(next.get(), PG_DIAG_SEVERITY_NONLOCALIZED) != "ERROR") abandoned_ = true;
    if (abandoned_) break;
    last = std::move(next);
  }
  if (failure) throw Error{*failure};
  return last;
}

// The request travels on a connection of its own, and does nothing if it arrives before the statement. So it is
// repeated.
Result PgConnection::query_unless_stopped(const std::string& sql) {
  const std::unique_ptr<PGcancel, decltype(&PQfreeCancel)> request{PQgetCancel(get()), PQfreeCancel};
  const std::jthread canceller{[&](const std::stop_token& answered) {
    for (std::array<char, 256> complaint{}; !answered.stop_requested(); std::this_thread::sleep_for(20ms)) {
      if (stop_requested()) PQcancel(request.get(), complaint.data(), complaint.size());
    }
  }};
  return query(sql);
}

bool PgConnection::holds(std::string_view condition) {
  return query(fmt::format("SELECT {} AS holds", condition)).flag("holds");
}

bool PgConnection::comes_true(std::string_view condition, Duration patience) {
  const auto deadline = Clock::now() + patience;
  for (Duration pause = 1ms; !holds(condition); pause = std::min<Duration>(pause * 2, 200ms)) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(pause);
  }
  return true;
}

void PgConnection::await_answer(Instant deadline) {
  while (PQisBusy(get()) != 0) {
    const int unsent = PQflush(get());
    if (unsent < 0) throw lost_connection();
    if (!await_socket(socket(), static_cast<short>(unsent > 0 ? POLLIN | POLLOUT : POLLIN), deadline)) {
      // The answer may still come, and would be taken for that of the next statement.
      abandoned_ = true;
      throw Error{Fault::temporary, "PostgreSQL has not answered for " + describe(address_.timeout),
                  "if it is only slow, allow longer with --timeout"};
    }
    receive();
  }
}

void PgConnection::begin_locking(const std::string& statements) {
  // The second setting is for a server that is stuck in sending a large result.
  query(fmt::format("BEGIN; SET LOCAL idle_in_transaction_session_timeout = {0}; SET LOCAL tcp_user_timeout = {0}; {1}",
                    address_.timeout.count(), statements));
}

void PgConnection::stream_query(const std::string& sql) {
  // The extended protocol takes one statement only, whatever a user's condition in it may hold.
  if (PQsendQueryParams(get(), sql.c_str(), 0, nullptr, nullptr, nullptr, nullptr, 0) == 0) throw lost_connection();
  PQsetSingleRowMode(get());
  while (PQflush(get()) != 0) {
    if (broken() || !await_socket(socket(), POLLOUT, Clock::now() + address_.timeout)) throw lost_connection();
  }
}

std::optional<Result> PgConnection::next_row() {
  if (PQisBusy(get()) != 0) receive();
  if (PQisBusy(get()) != 0) return std::nullopt;
  Result row{PQgetResult(get())};
  if (const auto failure = failure_of(row)) throw Error{*failure};
  if (row.get() == nullptr) throw lost_connection();
  return row;
}

bool PgConnection::ends_rows() {
  if (PQisBusy(get()) != 0) receive();
  return PQisBusy(get()) == 0 && Result{PQgetResult(get())}.get() == nullptr;
}

void PgConnection::for_each_row(const std::string& sql, const std::function<void(const Result&)>& each) {
  query("SET statement_timeout = 0");
  stream_query(sql);
  abandoned_ = true;  // unless every row is read
  for (bool more = true; more;) {
    await_answer(Clock::now() + address_.timeout);
    const auto row = next_row();
    more = !row->empty();
    if (more) each(*row);
  }
  await_answer(Clock::now() + address_.timeout);
  invariant(Result{PQgetResult(get())}.get() == nullptr);
  abandoned_ = false;
  query(fmt::format("SET statement_timeout = {}", address_.timeout.count()));
}

void PgConnection::receive() {
  // libpq may leave decrypted bytes with OpenSSL, where polling the socket would never find them.
  const auto* tls = static_cast<SSL*>(PQsslStruct(get(), "OpenSSL"));
  do {
    if (PQconsumeInput(get()) == 0) throw lost_connection();
  } while (tls != nullptr && SSL_pending(tls) > 0);
}

void PgConnection::fail_stream() const {
  if (PQisBusy(get()) == 0) {
    if (const auto failure = failure_of(Result{PQgetResult(get())})) throw Error{*failure};
  }
  throw Error{Fault::temporary, "PostgreSQL ended the replication connection"};
}

Error PgConnection::lost_connection() {
  abandoned_ = true;
  PQisBusy(get());  // parses what the server said last
  return {Fault::temporary,
          "lost the connection to PostgreSQL: " + (last_words_.empty() ? last_error(get()) : last_words_)};
}

bool PgConnection::broken() const { return abandoned_ || PQstatus(get()) != CONNECTION_OK; }
int PgConnection::socket() const { return PQsocket(get()); }
int PgConnection::server_version() const { return PQserverVersion(get()); }
bool PgConnection::server_is_closing() const { return ping(server()) == PQPING_REJECT; }

std::string PgConnection::use_user_search_path_sql() const {
  return fmt::format("pg_catalog.set_config('search_path', {}, true)", quote_text(user_search_path_));
}

PostgresAddress PgConnection::server_without_timeout() const {
  auto address = server();
  address.timeout = 24h;
  return address;
}

// With several hosts in --postgres, a second connection could otherwise reach another server than the first.
PostgresAddress PgConnection::server() const {
  auto address = address_;
  address.host = PQhost(get());
  address.host_address = PQhostaddr(get());
  address.port = PQport(get());
  return address;
}

std::vector<PostgresAddress> PgConnection::other_servers() const {
  const std::unique_ptr<PQconninfoOption, decltype(&PQconninfoFree)> options{PQconninfo(get()), PQconninfoFree};
  std::map<std::string_view, std::vector<std::string_view>> lists;
  for (const auto* option = options.get(); option->keyword != nullptr; ++option)
    lists[option->keyword] = split(option->val == nullptr ? "" : option->val, ',');

  std::vector<PostgresAddress> others;
  for (std::size_t index = 0; index < std::max(lists["host"].size(), lists["hostaddr"].size()); ++index) {
    // A single port serves every host.
    const auto item = [&](std::string_view key) { return lists[key][std::min(index, lists[key].size() - 1)]; };
    auto address = address_;
    address.host = item("host");
    address.host_address = item("hostaddr");
    address.port = item("port").empty() ? "5432" : item("port");
    address.may_be_standby = true;
    const bool is_ours =
        (address.host.empty() ? address.host_address : address.host) == PQhost(get()) && item("port") == PQport(get());
    if (!is_ours && !(address.host + address.host_address).empty()) others.push_back(std::move(address));
  }
  return others;
}

}  // namespace outbox
