#include "publisher/amqp/check.h"

#include <fmt/core.h>

#include "base/text.h"
#include "publisher/amqp/connection.h"
#include "publisher/broker/permission.h"

namespace outbox {
namespace {

/// The broker tests permissions when it reads a publish, and a transaction that is rolled back delivers nothing.
/// This also finds a missing exchange, for which a passive declare needs the configure permission from RabbitMQ 4.2.6.
void require_writable(BrokerConnection& broker, const std::string& exchange) {
  amqp_tx_select(broker.get(), kChannel);
  amqp_basic_publish(broker.get(), kChannel, to_amqp(exchange), amqp_empty_bytes, 0, 0, nullptr, amqp_empty_bytes);
  amqp_tx_rollback(broker.get(), kChannel);
  const auto refused = broker.refusal();
  // Topic permissions go by routing key, and this one was made up.
  if (!refused || refused->text.find("access to topic") != std::string::npos) return;
  if (refused->code == AMQP_NOT_FOUND) throw broker.no_such_exchange(exchange);
  throw Error{Fault::config, refused->text, Permission{}.command("VHOST", exchange.empty() ? "amq.default" : exchange)};
}

}  // namespace

void check_broker(const BrokerConfig& config, const std::set<std::optional<std::string>>& exchanges,
                  Findings& findings) {
  const auto first = findings.size();
  std::unique_ptr<BrokerConnection> broker;
  for (const auto& address : config.addresses) {
    examine(findings, "amqp", [&] {
      broker = std::make_unique<BrokerConnection>(address, config);
      return "logged in to " + broker->name();
    });
  }
  // Every address has failed, and the findings say why.
  if (!broker) return;
  soften(std::span{findings}.subspan(first));  // one node is enough to run
  for (const auto& exchange : exchanges) {
    examine(findings, "exchange", [&] {
      if (!exchange) return std::string{"not tried, since rows choose theirs"};
      require_writable(*broker, *exchange);
      return cite(*exchange) + " exists, and the user may write to it";
    });
  }
}

}  // namespace outbox
