#include "publisher/amqp/check.h"

#include <fmt/core.h>

#include "base/text.h"
#include "publisher/amqp/declarer.h"
#include "publisher/broker/permission.h"

namespace outbox {
namespace {

void require_writable(BrokerConnection& broker, const std::string& exchange) {
  const auto refused = broker.refusal_of_a_publish(exchange);
  // Topic permissions go by routing key, and this one was made up.
  if (!refused || refused->text.find("access to topic") != std::string::npos) return;
  if (refused->code == AMQP_NOT_FOUND) throw broker.no_such_exchange(exchange);
  throw Error{Fault::config, refused->text, Permission{}.command("VHOST", exchange.empty() ? "amq.default" : exchange)};
}

}  // namespace

void check_broker(const BrokerConfig& config, const std::set<std::optional<std::string>>& exchanges,
                  std::span<const PartitionedQueue> partitioned, Findings& findings) {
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
  Declarer declarer{std::move(broker), {}};
  for (const auto& queue : partitioned) check_partitions(declarer, queue, findings);
}

}  // namespace outbox
