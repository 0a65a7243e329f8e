#include "cdc/slot/wal_scan.h"

#include <fmt/core.h>
#include <libpq-fe.h>

#include "base/big_endian.h"
#include "base/text.h"
#include "base/wait.h"
#include "cdc/catalog/slots.h"
#include "cdc/decode/decoder.h"
#include "cdc/decode/types.h"
#include "cdc/pg/replication.h"

namespace outbox {
namespace {

/// A server that is never idle tells its position only when it is asked.
constexpr Duration kAskingInterval = 100ms;

/// A sender can be silent for long while it decodes, so `require_alive` is asked whether it is still there.
Lsn read_until(PgConnection& replication, Lsn to, const std::function<void(Lsn, std::string_view)>& each,
               const std::function<void()>& require_alive) {
  Lsn reached;
  auto heard_at = Clock::now();
  for (auto ask_at = Clock::now() + kAskingInterval; reached < to;) {
    char* buffer = nullptr;
    const int length = PQgetCopyData(replication.get(), &buffer, 1);
    const std::unique_ptr<char, decltype(&PQfreemem)> frame{buffer, PQfreemem};
    if (replication.skipped_publication()) throw Error{Fault::config, "a publication did not exist", "", "42704"};
    if (length < 0) replication.fail_stream();
    if (length > 0) {
      FrameReader in{{buffer, static_cast<std::size_t>(length)}};
      const bool is_data = in.letter() == 'w';
      const Lsn position{in.integer<std::uint64_t>()};
      in.bytes(is_data ? 8 + 8 : 0);
      if (is_data) {
        each(position, in.rest());
      } else {
        reached = position;
      }
      continue;
    }
    if (Clock::now() >= ask_at) {
      std::ignore = send_status(replication, reached, true);
      ask_at = Clock::now() + kAskingInterval;
    }
    if (await_socket(replication.socket(), POLLIN, ask_at)) {
      replication.receive();
      heard_at = Clock::now();
    } else if (Clock::now() - heard_at > replication.timeout()) {
      require_alive();
      heard_at = Clock::now();
    }
  }
  return reached;
}

}  // namespace

Lsn scan_wal(PgConnection& sql, const WalStretch& stretch, std::string_view plugin, const std::string& options,
             const std::function<void(Lsn, std::string_view)>& each) {
  std::optional<PgConnection> replication{std::in_place, sql.server(), PgConnection::Mode::replication};
  const auto copy = fmt::format("outbox_relay_copy_{}", replication->backend_pid());
  replication->query(fmt::format("SELECT pg_copy_logical_replication_slot({}, {}, true, '{}')",
                                 quote_text(stretch.slot), quote_text(copy), plugin));
  replication->query(fmt::format("START_REPLICATION SLOT {} LOGICAL {} ({})", copy, stretch.from.str(), options));
  const auto reached = read_until(*replication, stretch.to, each, [&] {
    if (!find_slot(sql, copy)) throw Error{Fault::temporary, "PostgreSQL has dropped the audit's connection"};
  });
  replication.reset();
  // The server drops the copy a moment after its connection ends, and the next scan may need the room.
  await_slot(sql, copy, [](const Slot&) { return false; }, Clock::now() + sql.timeout());
  return reached;
}

Lsn scan_inserts_as_json(PgConnection& sql, const WalStretch& stretch, const std::string& options,
                         const std::function<void(Lsn, std::string_view)>& each) {
  return scan_wal(sql, stretch, "wal2json",
                  fmt::format(R"("format-version" '2', "actions" 'insert', "include-transaction" 'false', )"
                              R"("include-types" 'false', "add-msg-prefixes" '{}', {})",
                              kMarkerPrefix, options),
                  each);
}

std::string json_members_naming(const TableName& table) {
  return fmt::format(R"("schema":{},"table":{})", json_string(table.schema), json_string(table.name));
}

Lsn scan_publication(PgConnection& sql, const WalStretch& stretch, const std::string& publication,
                     const std::function<void(Lsn, std::string_view)>& each) {
  return scan_wal(sql, stretch, "pgoutput",
                  "proto_version '1', publication_names " + quote_text(quote_name(publication)), each);
}

}  // namespace outbox
