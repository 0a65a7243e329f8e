#include <algorithm>

#include "cli/settings/settings.h"

namespace outbox {
namespace {

void refuse_if(bool clash, const char* cause, const char* remedy) {
  if (clash) throw Error{Fault::config, cause, remedy};
}

void refuse_clashes(const Settings& settings) {
  const auto& database = settings.database;
  refuse_if(!database.table && (database.message_prefix.empty() || database.after_confirm != AfterConfirm::keep),
            "--table is empty", "name a table, or give --message-prefix and no --after-confirm");
  refuse_if(database.retain && database.after_confirm != AfterConfirm::mark, "--retain deletes marked rows",
            "add --after-confirm mark, or leave it out");

  const auto& pipeline = settings.pipeline;
  refuse_if(
      pipeline.window.strict_order && (pipeline.on_invalid != Policy::hold || pipeline.on_unroutable != Policy::hold),
      "--strict-order cannot go with park or drop, which let later events pass",
      "set --on-invalid and --on-unroutable to hold");

  const auto& broker = settings.broker;
  refuse_if(!(broker.ca_file + broker.cert_file + broker.key_file).empty() &&
                !std::ranges::all_of(broker.addresses, &BrokerAddress::tls),
            "--amqp-ca, --amqp-cert or --amqp-key is set, but a URL would connect without TLS",
            "start it with amqps://");
  refuse_if(!broker.key_file.empty() && broker.cert_file.empty(), "--amqp-key needs --amqp-cert", "add it");
}

}  // namespace

void complete(Settings& settings) {
  auto& database = settings.database;
  auto& pipeline = settings.pipeline;
  if (settings.broker.addresses.empty()) settings.broker.addresses.emplace_back();
  refuse_clashes(settings);

  if (settings.dry_run) {
    database.after_confirm = AfterConfirm::keep;
    if (pipeline.on_invalid == Policy::park) pipeline.on_invalid = Policy::drop;  // names it and goes on
    pipeline.on_unroutable = Policy::hold;
  }
  pipeline.clean_table = database.after_confirm != AfterConfirm::keep;
  database.parks = pipeline.on_invalid == Policy::park || pipeline.on_unroutable == Policy::park;
  if (database.publication.empty()) database.publication = database.slot;
  if (database.table && database.table->name == "outbox" &&
      (database.table->schema.empty() || database.table->schema == "public")) {
    settings.setup.create_table = true;
  }
  if (settings.mapping.cloudevents.source.empty())
    settings.mapping.cloudevents.source = "/outbox-relay/" + database.slot;
  database.address.timeout = settings.timeout;
  database.map_columns = [mapping = settings.mapping](const Layout& layout) { return map_columns(layout, mapping); };
  settings.broker.exchange = settings.mapping.exchange.fixed();
}

}  // namespace outbox
