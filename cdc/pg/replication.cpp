#include "cdc/pg/replication.h"

#include <libpq-fe.h>

#include "base/big_endian.h"
#include "base/timestamp.h"

namespace outbox {

bool send_status(PgConnection& replication, Lsn settled, bool wants_reply) {
  std::string status = "r";
  for (int field = 0; field < 3; ++field) append_big_endian(status, settled.offset());  // written, flushed, applied
  append_big_endian(status, static_cast<std::uint64_t>((wall_clock() - kPostgresEpoch).count()));
  status += static_cast<char>(wants_reply);
  const int queued = PQputCopyData(replication.get(), status.data(), static_cast<int>(status.size()));
  const int flushed = queued < 0 ? queued : PQflush(replication.get());
  if (flushed < 0) replication.fail_stream();
  return flushed > 0;
}

}  // namespace outbox
