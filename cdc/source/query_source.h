#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/source.h"
#include "cdc/pg/connection.h"

namespace outbox {

struct EventQuery {
  std::string sql;
  std::function<std::optional<Event>(const Result&)> to_event;  ///< An event may take several rows.
};

/// Streams the rows of one query after another as events, a row at a time. It fails if the server sends none within the
/// connection's timeout.
[[nodiscard]] std::unique_ptr<Source> make_query_source(std::unique_ptr<PgConnection> sql,
                                                        std::vector<EventQuery> queries, OutboxTables tables);

}  // namespace outbox
