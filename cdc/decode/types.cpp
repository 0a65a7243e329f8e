#include "cdc/decode/types.h"

#include <algorithm>

#include "base/big_endian.h"
#include "base/text.h"

namespace outbox {

ColumnKind TypeCatalog::kind_of(Oid type) const {
  constexpr Oid kFirstUserOid = 16384;
  // A domain can be over another domain.
  for (auto known = base_types.find(type); known != base_types.end(); known = base_types.find(type)) {
    if (known->second == type) return ColumnKind::text;
    type = known->second;
  }
  if (type >= kFirstUserOid) throw UnknownType{type};
  const auto* const special = std::ranges::find(kSpecialTypes, type, &SpecialType::oid);
  return special == kSpecialTypes.end() ? ColumnKind::text : special->kind;
}

std::string to_row_value(ColumnKind kind, std::string_view text) {
  if (kind == ColumnKind::boolean) return text.starts_with('t') ? "true" : "false";
  if (kind != ColumnKind::bytes) return std::string{text};
  // wal2json leaves out the \x, except for a domain.
  auto bytes = from_hex(text.substr(text.starts_with("\\x") ? 2 : 0));
  if (!bytes) FrameReader::damaged("a bytea value is not hexadecimal");
  return std::move(*bytes);
}

}  // namespace outbox
