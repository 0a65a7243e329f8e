#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

struct pg_conn;

namespace shop {

using Row = std::vector<std::string>;

// One connection to PostgreSQL. Errors are thrown.
class Database {
 public:
  explicit Database(const std::string& url);

  // Runs a statement with `parameters` as $1, $2... Returns its first row, which is empty if there is none.
  Row run(const char* statement, const Row& parameters = {});
  // Commits all that `work` does, or nothing if it throws.
  void transaction(const std::function<void()>& work);
  bool connected() const;

 private:
  std::unique_ptr<pg_conn, void (*)(pg_conn*)> connection_;
};

}  // namespace shop
