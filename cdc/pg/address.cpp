#include "cdc/pg/address.h"

#include <libpq-fe.h>

#include <cstdlib>
#include <memory>
#include <string_view>

#include "base/error.h"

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

}  // namespace

void validate_conninfo(const std::string& conninfo) {
  if (splits_the_password(conninfo)) {
    throw Error{Fault::config, "the URL has a password with a bare @ or /", "percent-encode them as %40 and %2F"};
  }
  const auto options = parse(conninfo);
  // A port that is no number is usually the start of a password that libpq took for one.
  if (!options || value_of(options, "port").find_first_not_of("0123456789, ") != std::string::npos) {
    throw Error{Fault::config, "libpq cannot read the connection string",
                "write postgresql://user:password@host:5432/database with special characters percent-encoded (% as "
                "%25), or libpq's key=value pairs with values that hold spaces in single quotes"};
  }
}

std::string user_of(const std::string& conninfo) {
  auto user = value_of(parse(conninfo), "user");
  const char* from_environment = std::getenv("PGUSER");
  return user.empty() && from_environment != nullptr ? from_environment : user;
}

}  // namespace outbox
