#include "cli/settings/http_values.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "cli/settings/values.h"
#include "publisher/http/answers.h"

namespace outbox::values {
namespace {

/// An unknown name is shown in an error, so what is more likely JSON or part of a key is not taken for one.
bool looks_like_name(std::string_view name) {
  if (name.ends_with('?')) name.remove_suffix(1);
  const bool is_member = name.starts_with("headers.");
  return !name.empty() && std::isdigit(static_cast<unsigned char>(name.front())) == 0 &&
         std::ranges::all_of(name, [&](unsigned char letter) {
           return std::isalnum(letter) != 0 || letter == '_' || letter > '~' ||
                  (is_member && (letter == '.' || letter == '-'));
         });
}

Template secret_template(std::string_view text, const std::string& setting, Template::Need need) {
  const Error unfit{Fault::config, "the value has a brace that is no part of a {name}",
                    "write {name} for a role or column, and {{ or }} for a brace"};
  try {
    Template parsed{text, setting, need};
    if (std::ranges::all_of(parsed.absent_names(), looks_like_name)) return parsed;
  } catch (const Error&) {
    throw Error{unfit};
  }
  throw Error{unfit};
}

/// Whether nothing that follows `start` can change where a URL leads.
bool fixes_origin(const std::string& start) {
  const auto one = HttpOrigin::of(start + "a");
  return one && one == HttpOrigin::of(start + "b");
}

std::pair<std::string, std::string> name_and_value(std::string_view text) {
  const auto equals = text.find('=');
  const auto name = trim(text.substr(0, equals == std::string::npos ? 0 : equals));
  require_settable_header(name);
  return {std::string{name}, std::string{trim(text.substr(equals + 1))}};
}

}  // namespace

void set_http_url(Settings& settings, const std::string& text) {
  const std::string whole{trim(text)};
  if (const auto brace = whole.find('{'); brace != std::string::npos && !fixes_origin(whole.substr(0, brace))) {
    throw Error{Fault::config,
                "the value is no http:// or https:// URL up to its first brace, and a template can stand only in the "
                "path or the query",
                "start it with https://host/, and percent-encode spaces, and a brace in a password"};
  }
  const auto url = secret_template(whole, "--http-url", Template::Need::required);
  settings.endpoint.set_url(url.literal_text("x"));
  settings.endpoint.has_url_template = !url.fixed();
  settings.mapping.templates.url = url.fixed() ? std::nullopt : std::optional{url};
  if (!whole.empty()) settings.mapping.format = Format::cloudevents;  // --format is applied later
}

void add_http_header(Settings& settings, const std::string& text) {
  const auto [name, value] = name_and_value(text);
  if (!is_header_value(value))
    throw Error{Fault::config, "the value of header " + name + " is not one line of ASCII text", "percent-encode it"};
  const auto parsed = secret_template(value, "--http-header " + name, Template::Need::optional);
  if (const auto fixed = parsed.fixed()) {
    settings.endpoint.headers.emplace_back(name, *fixed);
    return;
  }
  if (lowercase(name) == "host")
    throw Error{Fault::config, "header Host cannot be a template, since no row may choose the host", "use the path"};
  settings.endpoint.header_templates.emplace_back(name, value);
  settings.mapping.templates.request_headers.emplace(name, parsed);
}

void add_http_header_file(Settings& settings, const std::string& text) {
  settings.endpoint.header_files.push_back(name_and_value(text));
}

void add_accepted_status(Settings& settings, const std::string& text) {
  if (text.empty()) return;
  const auto status = static_cast<int>(number(text, 200, 599));
  if (!can_mean_delivered(status)) {
    throw Error{Fault::config, fmt::format("status {} says that the event was not taken, so it would be lost", status),
                "leave it out, and have the receiver answer with 2xx"};
  }
  settings.endpoint.accepted_statuses.insert(status);
}

}  // namespace outbox::values
