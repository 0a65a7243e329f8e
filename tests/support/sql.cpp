#include "tests/support/sql.h"

#include <libpq-fe.h>

#include <array>
#include <stdexcept>

#include "tests/support/wait.h"

namespace outbox::test {
namespace {

PGconn* connect(const std::string& url) {
  // As start-up options, these beat any settings that a test gives the database or the role.
  const std::array<const char*, 4> keys = {"dbname", "client_encoding", "options", nullptr};
  const std::array<const char*, 4> values = {url.c_str(), "UTF8", "-c client_min_messages=error", nullptr};
  return PQconnectdbParams(keys.data(), values.data(), 1);
}

// A server that has gone leaves an error and then the end of the stream, which takes two reads to see.
bool is_alive(PGconn* connection) {
  for (int read = 0; read < 2; ++read) {
    if (PQconsumeInput(connection) == 0) return false;
  }
  return true;
}

}  // namespace

Sql::Sql(const std::string& url) : connection_(connect(url), PQfinish) {
  if (PQstatus(connection_.get()) != CONNECTION_OK) throw std::runtime_error(PQerrorMessage(connection_.get()));
}

std::vector<std::string> Sql::operator()(const std::string& statements) {
  PGconn* connection = connection_.get();
  if (PQtransactionStatus(connection) != PQTRANS_INTRANS && !is_alive(connection)) PQreset(connection);
  const std::unique_ptr<PGresult, decltype(&PQclear)> result(PQexec(connection, statements.c_str()), PQclear);
  const ExecStatusType status = PQresultStatus(result.get());
  if (status != PGRES_COMMAND_OK && status != PGRES_TUPLES_OK && status != PGRES_COPY_BOTH) {
    throw std::runtime_error(PQerrorMessage(connection) + ("in: " + statements));
  }
  std::vector<std::string> column;
  column.reserve(static_cast<std::size_t>(PQntuples(result.get())));
  for (int row = 0; row < PQntuples(result.get()); ++row) column.emplace_back(PQgetvalue(result.get(), row, 0));
  return column;
}

std::string Sql::value(const std::string& query) {
  const auto rows = (*this)(query);
  if (rows.size() != 1) throw std::runtime_error(std::to_string(rows.size()) + " rows from: " + query);
  return rows.front();
}

void Sql::wait_until(const std::string& expression) {
  test::wait_until(expression, [&] { return holds(expression); });
}

std::uint64_t parse_lsn(const std::string& text) {
  const auto slash = text.find('/');
  if (slash == std::string::npos) throw std::runtime_error("not an LSN: " + text);
  return std::stoull(text, nullptr, 16) << 32U | std::stoull(text.substr(slash + 1), nullptr, 16);
}

}  // namespace outbox::test
