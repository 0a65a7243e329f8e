#include "relay/mapping/roles.h"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace outbox {
namespace {

struct RoleNames {
  std::string_view name;
  std::string_view synonyms;  ///< In lower case and without underscores, as they are compared.
};

constexpr std::array<RoleNames, kRoleCount> kRoles{{
    {"id", "id eventid messageid"},
    {"aggregate_type", "aggregatetype"},
    {"aggregate_id", "aggregateid"},
    {"event_type", "eventtype messagetype type eventname"},
    {"payload", "payload content body data eventdata"},
    {"headers", "headers metadata"},
    {"created_at", "createdat createdatutc createdon createdonutc createdutc occurredat occurredon occurredonutc"},
    {"dispatched_at",
     "dispatchedat dispatched processedat processedon processedonutc processed publishedat published sentat"},
    {"available_at",
     "availableat availableatutc availableon availableonutc scheduledat scheduledatutc scheduledon scheduledonutc "
     "scheduledfor deliverafter deliverat sendafter publishafter"},
}};

std::optional<std::size_t> recognise(const Layout& layout, Role role, const std::vector<bool>& chosen,
                                     const RoleSet& unused, Roles::Occasion occasion) {
  std::optional<std::size_t> found;
  Layout candidates;
  for (std::size_t index = 0; index < layout.size(); ++index) {
    if (chosen[index] || !is_name_for(role, layout[index].name)) continue;
    if (occasion == Roles::Occasion::message && layout[index].name == name_of(role)) return index;
    // Such a name may also hold a span, or a count of some unit. Every row would then be invalid.
    if (role == Role::available_at && occasion != Roles::Occasion::message &&
        layout[index].kind != ColumnKind::timestamp)
      continue;
    if (occasion == Roles::Occasion::message && role == Role::payload) continue;  // no other member keeps its bytes
    found = index;
    candidates.push_back(layout[index]);
  }
  if (candidates.size() > 1 && unused.contains(role)) return std::nullopt;
  // A guess could publish the wrong column for good.
  if (candidates.size() > 1) {
    throw Error{Fault::config, fmt::format("columns {} could each be the {}", list_columns(candidates), name_of(role)),
                fmt::format("choose one, such as --column {}",
                            shell_word(fmt::format("{}={}", name_of(role), candidates.front().name)))};
  }
  return found;
}

}  // namespace

std::string_view name_of(Role role) { return kRoles[static_cast<std::size_t>(role)].name; }

std::optional<Role> find_role(std::string_view name) {
  const auto* found = std::ranges::find(kRoles, name, &RoleNames::name);
  return found == kRoles.end() ? std::nullopt : std::optional{static_cast<Role>(found - kRoles.begin())};
}

std::string list_roles() {
  std::vector<std::string> names;
  names.reserve(kRoles.size());
  for (const auto& role : kRoles) names.emplace_back(role.name);
  return join(names, ", ");
}

std::string comparable(std::string_view name) { return replace_all(lowercase(name), "_", ""); }

std::vector<std::string_view> names_for(Role role) {
  return split(kRoles[static_cast<std::size_t>(role)].synonyms, ' ');
}

bool is_name_for(Role role, std::string_view name) { return std::ranges::count(names_for(role), comparable(name)) > 0; }

std::optional<std::size_t> find_column(const Layout& layout, std::string_view name) {
  auto found = std::ranges::find(layout, name, &Column::name);
  const auto similar = [&](const Column& column) { return lowercase(column.name) == lowercase(name); };
  if (found == layout.end() && std::ranges::count_if(layout, similar) == 1)
    found = std::ranges::find_if(layout, similar);
  return found == layout.end() ? std::nullopt : std::optional{static_cast<std::size_t>(found - layout.begin())};
}

std::string list_columns(const Layout& layout) {
  std::vector<std::string> names;
  for (const auto& column : layout) names.push_back(cite(column.name));
  return join(names, ", ");
}

Roles::Roles(const Layout& layout, const ColumnChoices& choices, const RoleSet& unused, Occasion occasion) {
  // A column that the operator gave one role is not recognised for another.
  std::vector<bool> chosen(layout.size());
  for (const auto& [role, name] : choices) {
    if (name.empty()) continue;
    const auto index = find_column(layout, name);
    columns_[static_cast<std::size_t>(role)] = index;
    if (index) {
      chosen[*index] = true;
    } else if (occasion == Occasion::start || role == Role::id) {  // an id must never change
      throw Error{Fault::config, fmt::format("there is no column {} for the role {}", cite(name), name_of(role)),
                  "give --column one of " + list_columns(layout)};
    }
  }
  for (std::size_t index = 0; index < kRoleCount; ++index) {
    const auto role = static_cast<Role>(index);
    if (!choices.contains(role)) columns_[index] = recognise(layout, role, chosen, unused, occasion);
  }
  if ((*this)[Role::payload]) return;
  if (occasion == Occasion::message)
    throw Error{Fault::config,
                "the logical message is not a readable JSON object with distinct members, one of them payload"};
  throw Error{Fault::config, fmt::format("none of the columns {} is the payload", list_columns(layout)),
              "name it with --column payload=NAME"};
}

Roles Roles::guess(const Layout& layout, const ColumnChoices& choices) {
  Roles roles;
  for (std::size_t index = 0; index < kRoleCount; ++index) {
    const auto role = static_cast<Role>(index);
    const auto named = std::ranges::find_if(layout, [&](const Column& each) { return is_name_for(role, each.name); });
    if (choices.contains(role)) {
      if (!choices.at(role).empty()) roles.columns_[index] = find_column(layout, choices.at(role));
    } else if (named != layout.end()) {
      roles.columns_[index] = static_cast<std::size_t>(named - layout.begin());
    }
  }
  return roles;
}

ColumnChoices choices_for_row(const Layout& row, const Layout& table, ColumnChoices choices, const RoleSet& unused) {
  if (table.empty()) return choices;
  const Roles known{table, choices, unused, Roles::Occasion::start};
  const auto has = [](const Layout& layout, const std::string& name) {
    return std::ranges::count(layout, name, &Column::name) > 0;
  };
  // Columns of the row that the accepted table lacks. Only one of those can be a renamed column, and if none is
  // recognised, sending the row without the role would silently change the message.
  auto strangers = row;
  std::erase_if(strangers, [&](const Column& column) { return has(table, column.name); });
  for (std::size_t index = 0; index < kRoleCount; ++index) {
    const auto role = static_cast<Role>(index);
    if (!known[role]) continue;
    const auto& name = table[*known[role]].name;
    if (has(row, name)) {
      choices[role] = name;
    } else if (const auto renamed =
                   recognise(strangers, role, std::vector<bool>(strangers.size()), unused, Roles::Occasion::row)) {
      choices[role] = strangers[*renamed].name;
    } else if (!strangers.empty() && role != Role::dispatched_at && !unused.contains(role)) {
      throw Error{
          Fault::config,
          fmt::format("it had no column {} for the {}, which may have been called {}", cite(name), name_of(role),
                      list_columns(strangers)),
          fmt::format("restart with --column {}=NAME; an empty NAME turns the role off for all rows", name_of(role))};
    }
  }
  return choices;
}

}  // namespace outbox
