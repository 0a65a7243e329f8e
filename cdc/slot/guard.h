#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cdc/slot/capture.h"
#include "cdc/slot/wal_scan.h"

// A slot's guard is a publication that lists those of its tables and partitions which its own publication does not. See
// outbox_relay.keep_logged(). For a wal2json slot it is also a second way to the tables' rows, by OID and not by name.
namespace outbox {

[[nodiscard]] inline std::string guard_publication_name(const std::string& slot) {
  return slot.substr(0, 56) + "_logged";
}

struct GuardsVerdict {
  bool can_tell = false;  ///< It has listed each of the tables throughout.
  std::optional<std::string> gap;
};

/// Whether one of `tables` took a row under a name by which wal2json does not find it. Blocks; throws Error.
[[nodiscard]] GuardsVerdict ask_guard(PgConnection& sql, const Capture& capture,
                                      const std::vector<const CapturedTable*>& tables, WalStretch stretch);

}  // namespace outbox
