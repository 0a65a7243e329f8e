#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/source.h"
#include "cdc/pg/connection.h"

namespace outbox {

/// Streams the rows of one query as events, a row at a time. It fails if the server sends none within the
/// connection's timeout.
[[nodiscard]] std::unique_ptr<Source> make_query_source(std::unique_ptr<PgConnection> sql, const std::string& query,
                                                        std::function<Event(const Result&)> to_event,
                                                        Layout accepted_table);

}  // namespace outbox
