#include "publisher/stream/setup.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "publisher/amqp/topology.h"
#include "publisher/stream/partitions.h"

namespace outbox::stream {
namespace {

Properties arguments_for(const Retention& retention) {
  Properties arguments{{"stream-max-segment-size-bytes", std::to_string(retention.segment_size.count)}};
  if (retention.age > 0s)
    arguments["max-age"] = fmt::format("{}s", std::chrono::ceil<std::chrono::seconds>(retention.age).count());
  if (retention.size > Bytes{}) arguments["max-length-bytes"] = std::to_string(retention.size.count);
  return arguments;
}

std::string describe_retention(const Retention& retention) {
  return fmt::format("keeps events {}, {}, in segments of {}",
                     retention.age > 0s ? "for " + describe(retention.age) : "of any age",
                     retention.size > Bytes{} ? "up to " + describe(retention.size) : "without a limit in size",
                     describe(retention.segment_size));
}

std::string describe_found(std::string_view kind, const std::string& name) {
  return fmt::format("found {} {}, and left its retention as it is; a policy can change that", kind, cite(name));
}

// From RabbitMQ 4.2.9, a user that may only configure is not told whether the stream exists.
std::string declare_plain(Connection& connection, const Config& config, const Found& found) {
  const Target target{.stream = config.name, .whole = config.name};
  if (found.is_plain()) {
    require_ok(found.code, connection, target, "read");
    return describe_found("stream", config.name);
  }
  if (config.is_dry_run) {
    if (found.code == Code::access_refused) require_ok(found.code, connection, target, "read");
    return fmt::format("would create stream {}, which {}", cite(config.name), describe_retention(config.retention));
  }
  auto reply = connection.ask(Command::create, config.name, arguments_for(config.retention));
  const auto code = read_code(reply);
  if (code == Code::ok)
    return fmt::format("created stream {}, which {}", cite(config.name), describe_retention(config.retention));
  if (code == Code::access_refused || code == Code::internal_error) require_ok(code, connection, target, "configure");
  // The broker also says that a stream exists where a queue has its name.
  const auto after = find_members(connection, config.name).code;
  if (after == Code::access_refused) require_ok(after, connection, target, "read");
  if (after != Code::no_such_stream) return describe_found("stream", config.name);
  throw Error{Fault::config,
              fmt::format("RabbitMQ at {} did not create stream {}: {}", connection.name(), cite(config.name),
                          describe_code(code)),
              "choose a --stream that no queue has and that does not start with amq., or see the broker's log"};
}

Properties partition_arguments(const Retention& retention) {
  auto arguments = arguments_for(retention);
  arguments["queue-leader-locator"] = "balanced";
  return arguments;
}

/// False if the stream protocol cannot do it: before RabbitMQ 3.13, and where a part of it exists.
bool create_super_stream(Connection& connection, const Config& config, const Partitions& partitions) {
  if (!connection.creates_super_streams()) return false;
  std::vector<std::string> keys;
  while (keys.size() < partitions.size()) keys.push_back(std::to_string(keys.size()));
  auto reply = connection.ask(Command::create_super_stream, config.name, partitions, keys,
                              partition_arguments(config.retention));
  const auto code = read_code(reply);
  if (code == Code::precondition_failed) {
    throw Error{Fault::config,
                fmt::format("RabbitMQ at {} did not create super stream {}", connection.name(), cite(config.name)),
                "choose a --stream that does not start with amq., or see the broker's log"};
  }
  if (code != Code::stream_exists)
    require_ok(code, connection, {{}, config.name, config.name, partitions}, "configure");
  return code == Code::ok;
}

void declare_over_amqp(const Connection& connection, const Config& config, const Partitions& partitions,
                       const Destination::Report& report) {
  auto broker = config.broker;
  broker.addresses = amqp_addresses_of(config);
  if (broker.addresses.empty()) {
    const auto name = cite(config.name);
    throw connection.creates_super_streams()
        ? Error{Fault::config, fmt::format("an exchange {} or a partition of that name exists already", name),
                "choose another --stream; or, to complete a super stream, add --amqp with this broker's URL"}
        : Error{Fault::config, fmt::format("before RabbitMQ 3.13, super stream {} has to be declared over AMQP", name),
                "add --amqp with this broker's URL, for this command only"};
  }
  HeaderTable arguments{{"x-queue-type", {"stream"}}};
  for (const auto& [name, text] : partition_arguments(config.retention)) {
    const auto number = parse_integer<std::int64_t>(text);
    arguments.push_back({"x-" + name, number ? HeaderValue{*number} : HeaderValue{text}});
  }
  declare_super_stream(broker, config.name, partitions, arguments, report);
}

[[noreturn]] void refuse_another_number(const Config& config, const std::string& has) {
  throw Error{Fault::config,
              fmt::format("{} {}, and --partitions {} would put keys out of order", cite(config.name), has,
                          config.partitions.value()),
              "leave it out, or move to a new --stream as docs/partitions.md says"};
}

}  // namespace

std::vector<BrokerAddress> amqp_addresses_of(const Config& config) {
  if (!config.amqp_addresses.empty()) return config.amqp_addresses;
  std::vector<BrokerAddress> addresses;
  for (auto address : config.broker.addresses) {
    if (address.port != (address.tls ? kStreamProtocol.tls_port : kStreamProtocol.port)) continue;
    address.protocol = kAmqpProtocol;
    address.port = address.tls ? kAmqpProtocol.tls_port : kAmqpProtocol.port;
    address.options.frame_size.reset();
    addresses.push_back(std::move(address));
  }
  return addresses;
}

void declare_stream(const Config& config, const Destination::Report& report) {
  const auto& name = config.name;
  const auto connection = connect_to_any(config.broker);
  connection->patience = config.broker.confirm_timeout;
  const auto found = look_up(*connection, name);
  auto known = config.record.read(config.subject_in_record());
  if (known.empty() && !config.partitions && found.partitions.empty())
    return report(declare_plain(*connection, config, found));
  if (known.empty() && found.is_plain()) refuse_another_number(config, "is a plain stream");
  if (known.empty() && !found.partitions.empty() && looks_whole(*connection, name, found.partitions))
    known = found.partitions;
  if (!known.empty() && config.partitions.value_or(known.size()) != known.size())
    refuse_another_number(config, fmt::format("has had {} partitions", known.size()));

  const auto wanted = numbered_partitions(name, config.partitions.value_or(known.size()));
  const auto is_wanted = [&](const std::string& partition) { return std::ranges::count(wanted, partition) > 0; };
  const bool lacks_some =
      !found.is_plain() && found.partitions.size() < wanted.size() && std::ranges::all_of(found.partitions, is_wanted);
  if (lacks_some && config.is_dry_run) {
    report(fmt::format("would create {} of the {} partitions of super stream {}",
                       wanted.size() - found.partitions.size(), wanted.size(), cite(name)));
    return;
  }
  if (lacks_some && !create_super_stream(*connection, config, wanted))
    declare_over_amqp(*connection, config, wanted, report);
  const auto count = find_targets(*connection, config).size();
  report(lacks_some ? fmt::format("super stream {} has {} partitions; each new one {}", cite(name), count,
                                  describe_retention(config.retention))
                    : describe_found(fmt::format("the {} partitions of super stream", count), name));
}

}  // namespace outbox::stream
