#include "publisher/stream/partitions.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/suggestion.h"
#include "base/text.h"

namespace outbox::stream {
namespace {

/// Empty unless it is that name with a number.
std::string_view number_in(std::string_view partition, const std::string& name) {
  if (!partition.starts_with(name + "-")) return {};
  partition.remove_prefix(name.size() + 1);
  return parse_integer<unsigned>(partition) ? partition : std::string_view{};
}

std::string describe_partitions(const std::string& name, const Partitions& partitions) {
  std::vector<std::string> labels;
  labels.reserve(partitions.size());
  for (const auto& partition : partitions) {
    const auto number = number_in(partition, name);
    labels.push_back(number.empty() ? cite(partition) : std::string{number});
  }
  return labels.empty() ? "no partitions" : "the partitions " + join(labels, ", ");
}

}  // namespace

// A plain stream may share its name with an exchange, and the broker lists the streams that are bound to any exchange.
Found look_up(Connection& connection, const std::string& name) {
  Found stream{find_members(connection, name).code};
  if (stream.is_plain()) return stream;
  auto reply = connection.ask(Command::partitions, name);
  auto partitions = read_code(reply) == Code::ok ? read_strings(reply) : Partitions{};
  const auto is_numbered = [&](const std::string& partition) { return !number_in(partition, name).empty(); };
  return std::ranges::any_of(partitions, is_numbered) ? Found{Code::ok, std::move(partitions)} : stream;
}

Partitions numbered_partitions(const std::string& name, std::size_t count) {
  Partitions partitions;
  while (partitions.size() < count) partitions.push_back(fmt::format("{}-{}", name, partitions.size()));
  return partitions;
}

bool looks_whole(Connection& connection, const std::string& name, const Partitions& partitions) {
  const auto one_more = fmt::format("{}-{}", name, partitions.size());
  return std::ranges::is_permutation(partitions, numbered_partitions(name, partitions.size())) &&
         !Found{find_members(connection, one_more).code}.is_plain();
}

std::vector<Target> find_targets(Connection& connection, const Config& config) {
  const auto& name = config.name;
  const auto found = look_up(connection, name);
  Target whole{config.broker, name, name, config.record.read(config.subject_in_record())};
  if (whole.partitions.empty() && !found.partitions.empty()) {
    if (!looks_whole(connection, name, found.partitions)) {
      throw SetupError{fmt::format("super stream {} is not whole: it has {}", cite(name),
                                   describe_partitions(name, found.partitions)),
                       fmt::format("complete it with {}", suggest("init --partitions COUNT"))};
    }
    config.record.extend(config.subject_in_record(), found.partitions);
    whole.partitions = found.partitions;
  }
  require_unchanged(connection, whole, found);
  std::vector<Target> targets(std::max<std::size_t>(whole.partitions.size(), 1), whole);
  for (std::size_t index = 0; index < whole.partitions.size(); ++index) targets[index].stream = whole.partitions[index];
  return targets;
}

void require_unchanged(const Connection& connection, const Target& target, const Found& found) {
  const auto& expected = target.partitions;
  if (found.code == Code::access_refused || (found.code == Code::no_such_stream && expected.empty()))
    require_ok(found.code, connection, target, "read");
  if (found.partitions == expected) return;
  const auto name = cite(target.whole);
  if (expected.empty())
    throw SetupError{fmt::format("stream {} has been replaced by a super stream", name), "restart the relay to use it"};
  if (found.is_plain()) {
    throw SetupError{fmt::format("super stream {} is hidden by a plain stream of the same name", name),
                     "delete that stream"};
  }
  const auto restore = fmt::format("init --partitions {}", expected.size());
  throw SetupError{
      fmt::format("super stream {} had {}, and now has {}, which would put keys out of order", name,
                  describe_partitions(target.whole, expected), describe_partitions(target.whole, found.partitions)),
      found.partitions.size() < expected.size() ? "restore them with " + suggest(restore)
                                                : "put them back as they were, or move to a new --stream"};
}

}  // namespace outbox::stream
