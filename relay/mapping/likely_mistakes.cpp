#include "relay/mapping/likely_mistakes.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/text.h"

namespace outbox {
namespace {

/// Names are spelled as comparable() gives them, and the likeliest come first.
constexpr std::string_view kNamesOfRoutes = "topic topicname subject channel destination queue queuename stream";
constexpr std::string_view kNamesOfEvents = "name event kind action messagename";

/// Columns that consumers usually expect to see in a message.
struct UsualColumn {
  std::string_view names;
  std::string_view target;  ///< A property, or else a header.
};

constexpr auto kUsualColumns = std::to_array<UsualColumn>({{"correlationid", "correlation_id"},
                                                           {"replyto", "reply_to"},
                                                           {"contenttype", "content_type"},
                                                           {"contentencoding", "content_encoding"},
                                                           {"appid", "app_id"},
                                                           {"priority", "priority"},
                                                           {"causationid", "causation_id"},
                                                           {"conversationid", "conversation_id"},
                                                           {"tenantid", "tenant_id"},
                                                           {"traceparent", "traceparent"},
                                                           {"tracestate", "tracestate"}});

const Column* first_named(const Layout& columns, std::string_view names) {
  for (const auto name : split(names, ' ')) {
    const auto found = std::ranges::find(columns, name, [](const Column& column) { return comparable(column.name); });
    if (found != columns.end()) return &*found;
  }
  return nullptr;
}

Finding warning(std::string check, std::string cause, std::string fix) {
  return {std::move(check), Finding::Status::warning, std::move(cause), std::move(fix)};
}

std::string routing_by(const Column& column) { return "--routing-key " + shell_word("{" + column.name + "}"); }

void check_routing(const Layout& unused, const MappingConfig& config, const Binding& binding, Findings& findings) {
  if (config.templates.routing_key) return;
  const auto& key = binding.templates.routing_key->text();
  const auto* likely = first_named(unused, kNamesOfRoutes);
  if (key.empty()) {
    if (likely == nullptr) likely = first_named(unused, kNamesOfEvents);
    findings.push_back(warning(
        "routing_key", "every message gets an empty routing key, since no column is the aggregate_type or event_type",
        fmt::format("route by a column with {}, or give --routing-key '' if that is meant",
                    routing_by(likely != nullptr ? *likely : Column{"COLUMN"}))));
  } else if (likely != nullptr) {
    findings.push_back(warning("routing_key", fmt::format("column {} is not used for routing", cite(likely->name)),
                               fmt::format("route by it with {}, or keep the default with --routing-key {}",
                                           routing_by(*likely), shell_word(key))));
  }
}

void check_unmapped(const Layout& unused, const MessageTemplates& templates, Findings& findings) {
  std::vector<std::string> names;
  std::vector<std::string> flags;
  for (const auto& usual : kUsualColumns) {
    const auto* column = first_named(unused, usual.names);
    const auto property = find_property(usual.target);
    const bool is_set =
        templates.headers.contains(std::string{usual.target}) || (property && templates.properties.contains(*property));
    if (column == nullptr || is_set || (property == Property::priority && column->kind != ColumnKind::integer))
      continue;
    names.push_back(cite(column->name));
    flags.push_back(fmt::format("--{} {}", property ? "property" : "header",
                                shell_word(fmt::format("{}={{{}?}}", usual.target, column->name))));
  }
  if (names.empty()) return;
  findings.push_back(warning("unmapped_columns", fmt::format("no message carries column {}", join(names, ", ")),
                             "if consumers need that, add " + join(flags, " ")));
}

void check_due_time(const Layout& layout, const MappingConfig& config, const Binding& binding, Findings& findings) {
  const auto role = binding.roles[Role::available_at];
  if (role ? !config.is_for_log : config.columns.contains(Role::available_at)) return;
  const auto named =
      std::ranges::find_if(layout, [](const Column& each) { return is_name_for(Role::available_at, each.name); });
  if (!role && named == layout.end()) return;
  const auto& name = role ? layout[*role].name : named->name;
  findings.push_back(
      warning("due_time",
              fmt::format("column {} delays no event, since {}", cite(name),
                          config.is_for_log ? "a stream stores each in commit order" : "it is not of a timestamp type"),
              fmt::format("{}, or accept that with --column available_at=",
                          config.is_for_log ? "have the consumers wait"
                                            : "name a column of times with --column available_at=NAME")));
}

void check_templates(const Layout& layout, const Binding& binding, Findings& findings) {
  for (const auto* text : binding.templates.all()) {
    for (const auto& name : text->absent_names()) {
      findings.push_back(warning(
          "templates",
          fmt::format("{} names {}, which the table lacks, so its rows go without it", text->setting(), cite(name)),
          "unless that is meant, name one of " + list_columns(layout)));
    }
  }
  const auto& envelope = binding.templates.envelope;
  const auto has_payload = [&](const Template* text) {
    return std::ranges::count(text->columns(), *binding.roles[Role::payload]) > 0;
  };
  if (envelope && std::ranges::none_of(envelope->templates(), has_payload)) {
    findings.push_back(warning("templates", "--envelope leaves the payload out of every message",
                               R"(unless that is meant, put the string "{payload}" in it)"));
  }
}

}  // namespace

Findings likely_mistakes(const Layout& layout, const MappingConfig& config, const Binding& binding,
                         std::span<const std::string> used) {
  auto unused = layout;
  std::erase_if(unused, [&](const Column& column) { return std::ranges::count(used, column.name) > 0; });
  Findings findings;
  check_routing(unused, config, binding, findings);
  check_unmapped(unused, config.templates, findings);
  check_due_time(layout, config, binding, findings);
  check_templates(layout, binding, findings);
  if (!config.content_type.empty() && config.content_type != binding.content_type) {
    findings.push_back(warning("content_type",
                               fmt::format("--content-type has no effect, since column {} is of a JSON type",
                                           cite(layout[*binding.roles[Role::payload]].name)),
                               "use --property " + shell_word("content_type=" + config.content_type)));
  }
  return findings;
}

}  // namespace outbox
