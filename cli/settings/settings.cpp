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

bool acts_for_real(std::string_view verb, const Settings& settings) {
  if (verb == "init") return !settings.init.print_sql;
  if (verb == "teardown") return settings.teardown.yes;
  if (verb == "parked") return !settings.operands.empty() && settings.operands.front() != "list";
  return verb == "run" || verb == "prepare-upgrade";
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
  refuse_if(pipeline.window.strict_order && (pipeline.may_park() || pipeline.on_unroutable == Policy::drop),
            "--strict-order cannot go with park or drop, which let later events pass",
            "set --on-invalid to hold, and --on-unroutable to hold or defer");

  // Whoever names a certificate believes that the connection is encrypted.
  const auto& broker = settings.broker;
  refuse_if(!(broker.ca_file + broker.cert_file + broker.key_file).empty() &&
                !std::ranges::all_of(broker.addresses, &BrokerAddress::tls),
            "--amqp-ca, --amqp-cert or --amqp-key is set, but a URL would connect without TLS",
            "start it with amqps://");
  refuse_if(!broker.key_file.empty() && broker.cert_file.empty(), "--amqp-key needs --amqp-cert", "add it");
}

}  // namespace outbox
