#include "telemetry/otel_config.h"

#include <algorithm>
#include <array>
#include <functional>

#include "base/text.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

using Lookup = std::function<std::string(const std::string&)>;

/// The variable for traces beats the general one.
std::string exporter_variable(const Lookup& variable, const std::string& name) {
  const auto value = variable("OTEL_EXPORTER_OTLP_TRACES_" + name);
  return value.empty() ? variable("OTEL_EXPORTER_OTLP_" + name) : value;
}

Attributes read_pairs(const std::string& text, std::string_view name) {
  Attributes pairs;
  for (const auto item : split(text, ',')) {
    const auto equals = item.find('=');
    const auto value = equals == std::string_view::npos ? std::nullopt : percent_decoded(trim(item.substr(equals + 1)));
    if (value) {
      pairs.emplace_back(trim(item.substr(0, equals)), *value);
    } else if (!trim(item).empty()) {
      log::warning("ignoring an item of {} that is not key=value with a percent-encoded value", name);
    }
  }
  return pairs;
}

std::uint32_t read_number(const std::string& text, std::string_view name, std::uint32_t otherwise) {
  const auto value = parse_integer<std::uint32_t>(trim(text)).value_or(0);
  if (value == 0 && !text.empty()) log::warning("{} is not a whole number above 0; using {}", name, otherwise);
  return value == 0 ? otherwise : value;
}

/// A variable that the relay acts on. `values` are those that it can serve; empty if it serves any.
struct Served {
  std::string_view name;
  std::string_view values;
};

// A span exists only under a sampled parent, so every sampler that follows the parent is served as it is.
constexpr auto kServed = std::to_array<Served>({
    {"OTEL_SDK_DISABLED", "true false"},
    {"OTEL_TRACES_EXPORTER", "otlp none"},
    {"OTEL_TRACES_SAMPLER", "always_off parentbased_always_on parentbased_always_off parentbased_traceidratio"},
    {"OTEL_METRICS_EXPORTER", "none"},
    {"OTEL_LOGS_EXPORTER", "none"},
    {"OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"},
    {"OTEL_EXPORTER_OTLP_COMPRESSION", "none"},
    {"OTEL_EXPORTER_OTLP_ENDPOINT"},
    {"OTEL_EXPORTER_OTLP_HEADERS"},
    {"OTEL_EXPORTER_OTLP_CERTIFICATE"},
    {"OTEL_EXPORTER_OTLP_TIMEOUT"},
    {"OTEL_BSP_SCHEDULE_DELAY"},
    {"OTEL_BSP_MAX_QUEUE_SIZE"},
    {"OTEL_RESOURCE_ATTRIBUTES"},
    {"OTEL_SERVICE_NAME"},
});

// Names only, since a value can be a secret.
void warn_of_unserved(const std::map<std::string, std::string>& variables) {
  std::vector<std::string> unserved;
  for (const auto& [name, value] : variables) {
    const auto* served = std::ranges::find(kServed, replace_all(name, "_OTLP_TRACES_", "_OTLP_"), &Served::name);
    if (trim(value).empty() || (served != kServed.end() && served->values.empty())) continue;
    if (served == kServed.end()) {
      unserved.push_back(name);
    } else if (std::ranges::count(split(served->values, ' '), lowercase(trim(value))) == 0) {
      unserved.push_back(fmt::format("{} (it serves only {})", name, replace_all(served->values, " ", ", ")));
    }
  }
  if (!unserved.empty()) log::warning("the relay does not serve {}; see docs/monitoring.md", join(unserved, ", "));
}

}  // namespace

std::optional<OtelConfig> OtelConfig::from(const std::map<std::string, std::string>& variables) {
  const Lookup variable = [&](const std::string& name) {
    return variables.contains(name) ? std::string{trim(variables.at(name))} : "";
  };
  if (lowercase(variable("OTEL_SDK_DISABLED")) == "true") return std::nullopt;
  warn_of_unserved(variables);
  const auto exporters = lowercase(variable("OTEL_TRACES_EXPORTER"));
  auto base = variable("OTEL_EXPORTER_OTLP_ENDPOINT");
  auto url = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT");
  const bool wanted = exporters.empty() ? !(base + url).empty() : exporters.find("otlp") != std::string::npos;
  if (!wanted || lowercase(variable("OTEL_TRACES_SAMPLER")) == "always_off") return std::nullopt;

  if (base.empty()) base = "http://localhost:4318";
  // As the specification says: the general endpoint gets a path, and the one for traces is used as it is.
  if (url.empty()) url = base + (base.ends_with('/') ? "" : "/") + "v1/traces";
  const auto path = url.find('/', url.find("://") + 3);
  OtelConfig config{url.substr(0, path), path == std::string::npos ? "/" : url.substr(path)};
  // Credentials in the URL would reach the log with the first failure.
  if (!(url.starts_with("http://") || url.starts_with("https://")) || config.origin.find('@') != std::string::npos ||
      exporter_variable(variable, "PROTOCOL") == "grpc") {
    log::warning(
        "tracing is off: it needs an OTLP/HTTP endpoint such as http://collector:4318, with any credentials in "
        "OTEL_EXPORTER_OTLP_HEADERS");
    return std::nullopt;
  }
  config.headers = read_pairs(exporter_variable(variable, "HEADERS"), "OTEL_EXPORTER_OTLP_HEADERS");
  config.ca_file = exporter_variable(variable, "CERTIFICATE");
  config.timeout = Duration{read_number(exporter_variable(variable, "TIMEOUT"), "OTEL_EXPORTER_OTLP_TIMEOUT", 10'000)};
  config.delay = Duration{read_number(variable("OTEL_BSP_SCHEDULE_DELAY"), "OTEL_BSP_SCHEDULE_DELAY", 5000)};
  config.most_queued = read_number(variable("OTEL_BSP_MAX_QUEUE_SIZE"), "OTEL_BSP_MAX_QUEUE_SIZE", 2048);

  config.resource = read_pairs(variable("OTEL_RESOURCE_ATTRIBUTES"), "OTEL_RESOURCE_ATTRIBUTES");
  auto service = std::ranges::find(config.resource, "service.name", &Attributes::value_type::first);
  if (service == config.resource.end()) service = config.resource.emplace(service, "service.name", "outbox-relay");
  if (auto name = variable("OTEL_SERVICE_NAME"); !name.empty()) service->second = std::move(name);
  return config;
}

}  // namespace outbox
