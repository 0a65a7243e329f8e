#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/event.h"

namespace outbox {

using Oid = std::uint32_t;

struct SpecialType {
  Oid oid;
  ColumnKind kind;
};

/// The values of any other type are text. The OIDs of built-in types never change.
inline constexpr auto kSpecialTypes = std::to_array<SpecialType>({
    {16, ColumnKind::boolean},      // bool
    {17, ColumnKind::bytes},        // bytea
    {20, ColumnKind::integer},      // int8
    {21, ColumnKind::integer},      // int2
    {23, ColumnKind::integer},      // int4
    {26, ColumnKind::integer},      // oid
    {114, ColumnKind::json},        // json
    {3802, ColumnKind::json},       // jsonb
    {1082, ColumnKind::timestamp},  // date
    {1114, ColumnKind::timestamp},  // timestamp
    {1184, ColumnKind::timestamp},  // timestamptz
});

/// The stream holds a column of a type that was made after the catalog was read. A new connection will know it.
class UnknownType : public Error {
 public:
  explicit UnknownType(Oid type) : Error(Fault::outdated, "the table has a column of a new type"), oid(type) {}
  Oid oid;
};

/// What the types of one database are to the relay.
struct TypeCatalog {
  std::map<Oid, Oid> base_types;  ///< Of the user-defined types. One that is not a domain is its own base.

  /// Throws UnknownType.
  [[nodiscard]] ColumnKind kind_of(Oid type) const;
};

/// From PostgreSQL's text output to the form that a Row holds. Throws Error if it is not such output.
[[nodiscard]] std::string to_row_value(ColumnKind kind, std::string_view text);

}  // namespace outbox
