#include "cdc/decode/types.h"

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
  // The OIDs of built-in types never change.
  switch (type) {
    case 16: return ColumnKind::boolean;
    case 17: return ColumnKind::bytes;
    case 20:  // int8
    case 21:  // int2
    case 26:  // oid
    case 23: return ColumnKind::integer;
    case 114:
    case 3802: return ColumnKind::json;  // and jsonb
    case 1082:                           // date
    case 1114:                           // without a zone
    case 1184: return ColumnKind::timestamp;
    default: return ColumnKind::text;
  }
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
