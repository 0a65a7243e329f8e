#include "database.h"

#include <libpq-fe.h>

#include <stdexcept>

namespace shop {

Database::Database(const std::string& url) : connection_(PQconnectdb(url.c_str()), PQfinish) {
  if (!connected()) throw std::runtime_error(PQerrorMessage(connection_.get()));
}

Row Database::run(const char* statement, const Row& parameters) {
  std::vector<const char*> values;
  for (const std::string& parameter : parameters) values.push_back(parameter.c_str());
  const std::unique_ptr<PGresult, decltype(&PQclear)> result(
      PQexecParams(connection_.get(), statement, static_cast<int>(values.size()), nullptr, values.data(), nullptr,
                   nullptr, 0),
      PQclear);
  const ExecStatusType status = PQresultStatus(result.get());
  if (status != PGRES_COMMAND_OK && status != PGRES_TUPLES_OK) {
    throw std::runtime_error(PQerrorMessage(connection_.get()));
  }
  Row row;
  if (PQntuples(result.get()) == 0) return row;
  for (int column = 0; column < PQnfields(result.get()); ++column)
    row.emplace_back(PQgetvalue(result.get(), 0, column));
  return row;
}

void Database::transaction(const std::function<void()>& work) {
  run("BEGIN ISOLATION LEVEL READ COMMITTED");
  try {
    work();
  } catch (...) {
    if (connected()) run("ROLLBACK");
    throw;
  }
  run("COMMIT");
}

bool Database::connected() const { return PQstatus(connection_.get()) == CONNECTION_OK; }

}  // namespace shop
