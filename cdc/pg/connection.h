#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <functional>
#include "base/error.h"
#include "base/lsn.h"
#include "cdc/pg/address.h"
#include "cdc/pg/names.h"

struct pg_conn;
struct pg_result;

namespace outbox {

/// The rows of a statement that succeeded. Columns are found by name; NULL reads as empty, false or zero.
class Result {
 public:
  explicit Result(pg_result* result);

  [[nodiscard]] int size() const;
  [[nodiscard]] bool empty() const { return size() == 0; }
  [[nodiscard]] std::optional<std::string_view> value(int column, int row = 0) const;

  [[nodiscard]] std::string text(const char* column, int row = 0) const;
  [[nodiscard]] bool flag(const char* column, int row = 0) const { return text(column, row) == "t"; }
  [[nodiscard]] std::int64_t number(const char* column, int row = 0) const;
  [[nodiscard]] Lsn lsn(const char* column, int row = 0) const { return Lsn::parse(text(column, row)).value_or(Lsn{}); }

  [[nodiscard]] pg_result* get() const { return result_.get(); }

 private:
  std::unique_ptr<pg_result, void (*)(pg_result*)> result_;
};

/// A session on a primary, whose settings are pinned, so that values read the same whatever the role or database
/// prefers. Its search path is pg_catalog alone: in any other schema, someone may have put a function or an operator
/// that fits one of our statements better, and that would run as our role.
/// For one thread at a time. No call waits without a deadline, and failures throw Error.
class PgConnection {
 public:
  enum class Mode { sql, replication };
  using Parameters = std::vector<std::string>;

  explicit PgConnection(const PostgresAddress& address, Mode mode = Mode::sql);
  PgConnection(const PgConnection&) = delete;
  PgConnection& operator=(const PgConnection&) = delete;

  /// Without parameters the text may be several statements or a replication command; the last result is given.
  Result query(const std::string& sql, const Parameters& parameters = {});

  /// The same, but a stop signal that is caught cancels the statement. See base/signals.h.
  Result query_unless_stopped(const std::string& sql);

  /// Whether an SQL condition is true.
  [[nodiscard]] bool holds(std::string_view condition);
  /// Polls it. False if it is still false after `patience`.
  [[nodiscard]] bool comes_true(std::string_view condition, Duration patience);

  /// Opens a transaction that will take locks, and runs `statements` in it. The server ends the session if this process
  /// then keeps it waiting for --timeout, since a frozen or vanished relay would otherwise block its successor.
  void begin_locking(const std::string& statements);

  /// Starts one statement whose rows come one at a time from next_row().
  void stream_query(const std::string& sql);
  /// Never blocks. Gives nothing if no row has arrived, and an empty Result after the last.
  [[nodiscard]] std::optional<Result> next_row();

  /// Never blocks. After that empty Result: whether the connection is ready for another statement.
  [[nodiscard]] bool ends_rows();

  /// All of it in one call, which waits for each row. The statement may last for as long as `each` takes.
  void for_each_row(const std::string& sql, const std::function<void(const Result&)>& each);

  /// Takes in what the socket holds. Throws if the server has ended the session.
  void receive();
  /// Throws the error that ended a COPY stream.
  [[noreturn]] void fail_stream() const;

  [[nodiscard]] bool broken() const;
  [[nodiscard]] int socket() const;
  [[nodiscard]] int backend_pid() const { return backend_pid_; }  ///< The server's own, also behind a proxy.
  [[nodiscard]] int server_version() const;                       ///< Such as 150013.
  [[nodiscard]] Duration timeout() const { return address_.timeout; }
  [[nodiscard]] pg_conn* get() const { return connection_.get(); }

  /// Where the user's names without a schema are looked for: the schemas of the role's own search path, and then
  /// `public`, since a role that may only replicate can have an empty one.
  [[nodiscard]] const std::vector<std::string>& user_schemas() const { return user_schemas_; }
  /// An SQL expression that restores that search path for the rest of the transaction, for the user's own SQL.
  [[nodiscard]] std::string use_user_search_path_sql() const;

  /// The address of this very server.
  [[nodiscard]] PostgresAddress server() const;
  /// The same, for statements that take as long as their data is. With --timeout, much could never be got through.
  [[nodiscard]] PostgresAddress server_without_timeout() const;
  /// The addresses of the other hosts that the connection string lists.
  [[nodiscard]] std::vector<PostgresAddress> other_servers() const;
  /// Whether the server is refusing new sessions, as it does while it waits for old ones in a smart shutdown.
  [[nodiscard]] bool server_is_closing() const;

  /// Set once pgoutput has warned that it is leaving out changes for want of its publication.
  [[nodiscard]] bool skipped_publication() const { return skipped_publication_; }

 private:
  static void on_notice(void* self, const pg_result* notice);
  void pin_settings(Mode mode);
  void await_answer(Instant deadline);
  [[nodiscard]] Error lost_connection();

  PostgresAddress address_;
  std::unique_ptr<pg_conn, void (*)(pg_conn*)> connection_;
  int backend_pid_ = 0;
  std::string user_search_path_;
  std::vector<std::string> user_schemas_;
  bool skipped_publication_ = false;
  bool abandoned_ = false;
  std::string last_words_;  ///< A fatal error that came while no statement was running.
};

}  // namespace outbox
