#include "cli/settings/settings.h"

namespace outbox {

CaptureConfig Settings::capture() const {
  return {slot, table, publication.value_or(slot), message_prefix,
          [config = mapping_config()](const Layout& layout) { return map_columns(layout, config); }};
}

MappingConfig Settings::mapping_config() const {
  auto config = mapping;
  auto& source = config.templates.cloudevents_source;
  if (!source) source.emplace("/outbox-relay/" + slot, "--cloudevents-source");
  config.marks_rows = cleanup.after_confirm == AfterConfirm::mark;
  return config;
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

  refuse_if(settings.init.create_table && settings.init.no_create_table,
            "--create-table and --no-create-table are both set", "leave one out");

  const auto& pipeline = settings.pipeline;
  refuse_if(pipeline.window.strict_order && (pipeline.may_park() || pipeline.on_unroutable == Policy::drop),
            "--strict-order cannot go with park or drop, which let later events pass",
            "set --on-invalid to hold, and --on-unroutable to hold or defer");

  // Whoever names a certificate believes that the connection is encrypted.
  for (const auto& address : settings.broker.addresses) {
    const auto broker = settings.broker.at(address);
    refuse_if(!(broker.ca_file + broker.cert_file + broker.key_file).empty() && !address.tls,
              "--amqp-ca, --amqp-cert or --amqp-key is set, but a URL would connect without TLS",
              "start it with amqps://");
    refuse_if(!broker.key_file.empty() && broker.cert_file.empty(), "--amqp-key needs --amqp-cert", "add it");
    refuse_if(address.options.login == BrokerAddress::Login::certificate && broker.cert_file.empty(),
              "auth_mechanism=external in --amqp needs --amqp-cert", "add it");
  }
}

}  // namespace outbox
