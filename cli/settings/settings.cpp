#include "cli/settings/settings.h"

#include <algorithm>

namespace outbox {

CaptureConfig Settings::capture() const {
  return {slot, table, publication.value_or(slot), message_prefix,
          [config = mapping](const Layout& layout) { return map_columns(layout, config); }};
}

Mapping Settings::make_mapping() const {
  auto config = mapping;
  if (config.cloudevents.source.empty()) config.cloudevents.source = "/outbox-relay/" + slot;
  return Mapping{std::move(config)};
}

void refuse_clashes(const Settings& settings) {
  const auto refuse_if = [](bool clash, const char* cause, const char* remedy) {
    if (clash) throw Error{Fault::config, cause, remedy};
  };
  refuse_if(!settings.table && (settings.message_prefix.empty() || settings.cleanup.is_on()), "--table is empty",
            "name a table, or give --message-prefix and no --after-confirm");
  refuse_if(settings.cleanup.retain && settings.cleanup.after_confirm != AfterConfirm::mark,
            "--retain deletes marked rows", "add --after-confirm mark, or leave it out");

  const auto& pipeline = settings.pipeline;
  refuse_if(
      pipeline.window.strict_order && (pipeline.on_invalid != Policy::hold || pipeline.on_unroutable != Policy::hold),
      "--strict-order cannot go with park or drop, which let later events pass",
      "set --on-invalid and --on-unroutable to hold");

  // Whoever names a certificate believes that the connection is encrypted.
  const auto& broker = settings.broker;
  refuse_if(!(broker.ca_file + broker.cert_file + broker.key_file).empty() &&
                !std::ranges::all_of(broker.addresses, &BrokerAddress::tls),
            "--amqp-ca, --amqp-cert or --amqp-key is set, but a URL would connect without TLS",
            "start it with amqps://");
  refuse_if(!broker.key_file.empty() && broker.cert_file.empty(), "--amqp-key needs --amqp-cert", "add it");
}

}  // namespace outbox
