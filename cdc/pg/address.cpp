#include "cdc/pg/address.h"

#include <fmt/core.h>
#include <libpq-fe.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string_view>

#include "base/error.h"
#include "base/text.h"

namespace outbox {
namespace {

using Options = std::unique_ptr<PQconninfoOption, decltype(&PQconninfoFree)>;

// libpq's own complaint is not asked for, because it quotes the string, password and all.
Options parse(const std::string& conninfo) { return {PQconninfoParse(conninfo.c_str(), nullptr), PQconninfoFree}; }

std::string value_of(const Options& options, std::string_view keyword) {
  for (const auto* option = options.get(); option != nullptr && option->keyword != nullptr; ++option) {
    if (option->keyword == keyword && option->val != nullptr) return option->val;
  }
  return "";
}

/// libpq ends a URL's password at the first @ or /, and would then log the rest of it as a host, port or database.
bool splits_the_password(std::string_view url) {
  const auto scheme_end = url.find("://");
  if (scheme_end == std::string_view::npos || !url.starts_with("postgres")) return false;
  url.remove_prefix(scheme_end + 3);
  const auto path_or_host = url.find_first_of("@/");
  if (path_or_host == std::string_view::npos) return false;
  const auto rest = url.substr(path_or_host + 1);
  return rest.substr(0, rest.find('=', rest.find('?'))).find('@') != std::string_view::npos;
}

/// Other drivers add parameters of their own, such as Prisma's `schema` or Doctrine's `serverVersion`.
void refuse_unknown_parameter(std::string_view url) {
  constexpr std::string_view kUsual =
      "schema currentSchema search_path pgbouncer connection_limit serverVersion charset";
  if (url.find('?') == std::string_view::npos) return;
  const auto query = url.substr(url.find('?') + 1);
  bool follows_password = false;
  for (const auto parameter : split(query, '&')) {
    const std::string name{parameter.substr(0, parameter.find('='))};
    // libpq takes ssl=true, and no other value, from JDBC.
    const bool is_known = name.empty() || parameter == "ssl=true" || parse("postgresql://?" + name + "=x");
    // What looks like a name may be the rest of a password that holds a bare ? or &.
    const bool may_be_secret = follows_password || std::find(parameter.begin(), query.end(), '@') != query.end();
    if (!is_known && (!may_be_secret || std::ranges::count(split(kUsual, ' '), name) > 0)) {
      throw Error{Fault::config, fmt::format("libpq does not know the URL's parameter {}", cite(name)),
                  lowercase(name).ends_with("schema") || name == "search_path"
                      ? "remove it, and give the schema in --table, as in --table app.outbox"
                      : "remove it, since it is meant for another driver"};
    }
    follows_password = follows_password || name.ends_with("password");
  }
}

/// Names the cause if libpq cannot read a string because it was written for another driver.
void refuse_other_dialects(std::string_view conninfo) {
  const auto scheme = conninfo.substr(0, conninfo.find("://"));
  if (scheme == "postgresql" || scheme == "postgres") return refuse_unknown_parameter(conninfo);
  if (scheme.size() < conninfo.size() && scheme.find_first_of("= ") == std::string_view::npos) {
    throw Error{Fault::config, "the URL does not start with postgresql://",
                "write just that, without a driver's name such as jdbc: or +asyncpg"};
  }
  const auto first = lowercase(conninfo.substr(0, conninfo.find('=')));
  if (conninfo.find(';') != std::string_view::npos &&
      (first == "host" || first == "server" || first.starts_with("user"))) {
    throw Error{Fault::config, "the connection string has semicolons, as Npgsql's has, and libpq cannot read it",
                "write postgresql://user:password@host:5432/database"};
  }
}

}  // namespace

void validate_conninfo(const std::string& conninfo) {
  if (splits_the_password(conninfo)) {
    throw Error{Fault::config, "the URL has a password with a bare @ or /", "percent-encode them as %40 and %2F"};
  }
  const auto options = parse(conninfo);
  if (!options || value_of(options, "host").find(';') != std::string::npos) refuse_other_dialects(conninfo);
  // A port that is no number is usually the start of a password that libpq took for one.
  if (!options || value_of(options, "port").find_first_not_of("0123456789, ") != std::string::npos) {
    throw Error{Fault::config, "libpq cannot read the connection string",
                "write postgresql://user:password@host:5432/database with special characters percent-encoded (% as "
                "%25), or libpq's key=value pairs with values that hold spaces in single quotes"};
  }
}

DatabaseName database_of(const std::string& conninfo) {
  const auto given = parse(conninfo);
  const Options defaults{PQconndefaults(), PQconninfoFree};
  const auto first_of = [&](std::initializer_list<std::string_view> keywords) {
    for (const auto keyword : keywords) {
      if (auto value = value_of(given, keyword); !value.empty()) return value;
      if (auto value = value_of(defaults, keyword); !value.empty()) return value;
    }
    return std::string{};
  };
  auto host = first_of({"host", "hostaddr", "service"});
  if (host.empty()) host = "localhost";
  const auto port = first_of({"port"});
  if (port.find_first_not_of(',') != std::string::npos && port != "5432") host += ":" + port;
  return {host, first_of({"dbname", "user"})};
}

std::string user_of(const std::string& conninfo) {
  auto user = value_of(parse(conninfo), "user");
  const char* from_environment = std::getenv("PGUSER");
  return user.empty() && from_environment != nullptr ? from_environment : user;
}

}  // namespace outbox
