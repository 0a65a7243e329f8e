#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

struct pg_conn;

namespace outbox::test {

// A connection to PostgreSQL, for one thread. It reconnects if the server has restarted. Errors are thrown.
class Sql {
 public:
  explicit Sql(const std::string& url);

  // Runs one or more statements. Returns the first column of the last one's rows, with NULL as "".
  std::vector<std::string> operator()(const std::string& statements);
  // These need exactly one row.
  std::string value(const std::string& query);
  std::int64_t number(const std::string& query) { return std::stoll(value(query)); }
  // Whether a boolean expression is true.
  bool holds(const std::string& expression) { return value("SELECT (" + expression + ")") == "t"; }
  void wait_until(const std::string& expression);

 private:
  std::unique_ptr<pg_conn, void (*)(pg_conn*)> connection_;
};

// "16/B374D848" as a number.
std::uint64_t parse_lsn(const std::string& text);

}  // namespace outbox::test
