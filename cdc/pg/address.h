#pragma once

#include <string>

#include "base/units.h"

namespace outbox {

struct PostgresAddress {
  std::string conninfo;
  std::string password_file;                 ///< Read again for every connection.
  Duration timeout = 30s;                    ///< For each statement.
  std::string client_name = "outbox-relay";  ///< Unless the connection string gives an application_name.
  bool trust_proxy = false;     ///< Whatever stands before the server gives each client a session of its own.
  bool may_be_standby = false;  ///< Only for asking a database standby about its copies of the slots.
  std::string database;         ///< If set, in place of the one that the connection string names.
  /// Set to reach the very server that another connection chose from several.
  std::string host;
  std::string host_address;
  std::string port;
};

/// Throws an Error, which repeats nothing of the text, unless it is a connection string that libpq reads as meant.
void validate_conninfo(const std::string& conninfo);

struct DatabaseName {
  std::string host;  ///< With its port, unless that is the usual one. Several are separated by commas.
  std::string name;
};

/// As the string and the PG* variables have it. No server is asked.
[[nodiscard]] DatabaseName database_of(const std::string& conninfo);

/// The user that the string or PGUSER names; empty if neither does.
[[nodiscard]] std::string user_of(const std::string& conninfo);

}  // namespace outbox
