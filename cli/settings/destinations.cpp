#include "cli/settings/destinations.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "publisher/amqp/exchanges.h"
#include "publisher/http/endpoint.h"

namespace outbox {
namespace {

bool is_among(std::string_view name, std::string_view names) { return std::ranges::count(split(names, ' '), name) > 0; }

void refuse_if(bool clash, const std::string& cause, const char* remedy) {
  if (clash) throw Error{Fault::config, cause, remedy};
}

ExchangesConfig exchanges_of(const Settings& settings) {
  ExchangesConfig config{.broker = settings.broker, .bindings = settings.init.queues};
  if (settings.sections.empty() || settings.tables || !settings.message_prefix.empty())
    config.exchanges.insert(settings.mapping.templates.exchange.fixed());
  for (const auto& section : settings.sections) config.exchanges.insert(section.mapping.templates.exchange.fixed());
  for (const auto& queue : settings.mapping.to_queues) config.only_queues.push_back(queue.first);
  return config;
}

// Whoever names a certificate believes that the connection is encrypted.
void refuse_broker_clashes(const BrokerConfig& general) {
  for (const auto& address : general.addresses) {
    const auto broker = general.at(address);
    refuse_if(!(broker.ca_file + broker.cert_file + broker.key_file).empty() && !address.tls,
              "--amqp-ca, --amqp-cert or --amqp-key is set, but a URL would connect without TLS",
              "start it with amqps://");
    refuse_if(!broker.key_file.empty() && broker.cert_file.empty(), "--amqp-key needs --amqp-cert", "add it");
    refuse_if(address.options.login == BrokerAddress::Login::certificate && broker.cert_file.empty(),
              "auth_mechanism=external in --amqp needs --amqp-cert", "add it");
  }
}

void refuse_endpoint_clashes(const Settings& settings) {
  const auto& endpoint = settings.endpoint;
  refuse_if(!(endpoint.ca_file + endpoint.cert_file + endpoint.key_file).empty() && !endpoint.origin.tls,
            "--http-ca, --http-cert or --http-key is set, but the URL would connect without TLS",
            "start it with https://");
  refuse_if(!endpoint.key_file.empty() && endpoint.cert_file.empty(), "--http-key needs --http-cert", "add it");
  const auto is_structured = [](const MappingConfig& mapping) { return mapping.format == Format::cloudevents; };
  refuse_if(endpoint.batch > 1 && !(is_structured(settings.mapping) &&
                                    std::ranges::all_of(settings.sections, is_structured, &OutboxSection::mapping)),
            "--http-batch needs --format cloudevents, the only one that has a form for batches",
            "leave one of them out");
  refuse_if(settings.init.servers == InitSettings::Servers::destination,
            "--only amqp has nothing to set up for --http-url", "leave it out");
  std::set<std::string> names;
  for (const auto* headers : {&endpoint.headers, &endpoint.header_files}) {
    for (const auto& [name, value] : *headers)
      refuse_if(!names.insert(lowercase(name)).second, fmt::format("HTTP header {} is given twice", name),
                "leave one out");
  }
}

}  // namespace

DestinationKind Settings::destination_kind() const {
  return endpoint.url.empty() ? DestinationKind::exchanges : DestinationKind::endpoint;
}

std::string Settings::kind_of_server() const {
  return destination_kind() == DestinationKind::endpoint ? "http" : "rabbitmq";
}

std::unique_ptr<Destination> Settings::make_destination() const {
  return destination_kind() == DestinationKind::endpoint ? make_endpoint(endpoint)
                                                         : make_exchanges(exchanges_of(*this));
}

void require_applicable(std::string_view setting, const std::string& origin, const Settings& settings) {
  constexpr std::string_view kOfBrokers =
      "amqp-password-file amqp-ca amqp-cert amqp-key exchange routing-key cloudevents-prefix heartbeat "
      "max-message-size";
  constexpr std::string_view kOfQueues =
      "on-unroutable allow-unroutable on-nack max-deferred max-deferred-bytes queue bind to-queue";
  if (settings.destination_kind() != DestinationKind::endpoint) {
    return refuse_if(setting.starts_with("http-") && setting != "http-url", origin + " is for an HTTP endpoint",
                     "add --http-url, or leave it out");
  }
  refuse_if(setting == "amqp", origin + " and --http-url name two destinations",
            "leave one out; for both, run two relays, each with its own --slot");
  refuse_if(is_among(setting, kOfBrokers) || is_among(setting, kOfQueues), origin + " does not apply to --http-url",
            setting == "max-message-size" ? "use --http-max-request-size" : "leave it out");
}

void refuse_destination_clashes(const Settings& settings) {
  settings.destination_kind() == DestinationKind::endpoint ? refuse_endpoint_clashes(settings)
                                                           : refuse_broker_clashes(settings.broker);
}

}  // namespace outbox
