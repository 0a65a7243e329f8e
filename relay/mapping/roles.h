#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "base/event.h"

namespace outbox {

enum class Role {
  id,
  aggregate_type,
  aggregate_id,
  event_type,
  payload,
  headers,
  created_at,
  dispatched_at,
  available_at
};
inline constexpr std::size_t kRoleCount = 9;

[[nodiscard]] std::string_view name_of(Role role);
[[nodiscard]] std::optional<Role> find_role(std::string_view name);
[[nodiscard]] std::string list_roles();

/// The operator's --column choices. An empty name means that no column has the role.
using ColumnChoices = std::map<Role, std::string>;

using RoleSet = std::set<Role>;

/// A name as it is compared with the usual ones: in lower case and without underscores.
[[nodiscard]] std::string comparable(std::string_view name);

/// The names that are recognised for the role, as comparable() gives them.
[[nodiscard]] std::vector<std::string_view> names_for(Role role);

/// Whether a column of this name is recognised for the role.
[[nodiscard]] bool is_name_for(Role role, std::string_view name);

/// Finds a column by its exact name, or else by the one name that differs only in letter case.
[[nodiscard]] std::optional<std::size_t> find_column(const Layout& layout, std::string_view name);

[[nodiscard]] std::string list_columns(const Layout& layout);

/// Which column of one layout has which role.
class Roles {
 public:
  enum class Occasion {
    start,    ///< The table as it is now. Anything doubtful is an error.
    row,      ///< The table as it was when a row was written, perhaps before or after a column was added.
    message,  ///< The members of a logical message, of which one with a role's own name is preferred.
  };

  /// Throws Error if there is no payload column, or a choice cannot be made. Nothing depends on the `unused` roles, so
  /// one that several columns could have goes to none.
  Roles(const Layout& layout, const ColumnChoices& choices, const RoleSet& unused, Occasion occasion);
  /// For a layout that the constructor refuses: each role goes to the first column that could have it.
  [[nodiscard]] static Roles guess(const Layout& layout, const ColumnChoices& choices);

  [[nodiscard]] std::optional<std::size_t> operator[](Role role) const {
    return columns_[static_cast<std::size_t>(role)];
  }

 private:
  Roles() = default;

  std::array<std::optional<std::size_t>, kRoleCount> columns_;
};

/// `choices`, made to give a row's columns the roles that they have in `table`, so that a new column displaces none.
/// Throws Error if the row lacks one of them and may hold it under another name. An empty `table` changes nothing.
[[nodiscard]] ColumnChoices choices_for_row(const Layout& row, const Layout& table, ColumnChoices choices,
                                            const RoleSet& unused);

}  // namespace outbox
