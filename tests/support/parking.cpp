#include "tests/support/parking.h"

namespace outbox::test {

std::string insert_event(Sandbox& box, int body, Columns columns) {
  columns.insert({{"aggregate_type", "'order'"},
                  {"aggregate_id", "'1'"},
                  {"event_type", "'placed'"},
                  {"payload", "'" + std::to_string(body) + "'"}});
  std::string names;
  std::string values;
  for (const auto& [name, value] : columns) {
    names += "," + name;
    values += "," + value;
  }
  return box.sql.value("INSERT INTO outbox (" + names.substr(1) + ") VALUES (" + values.substr(1) + ") RETURNING id");
}

void init_for_placed_only(Sandbox& box) {
  box.init();
  box.broker.api("DELETE", "queues/" + box.name + "/" + Sandbox::kQueue);
  box.declare_queue(Sandbox::kQueue, "order.placed");
}

Strings parked(Sandbox& box, const std::string& expression) {
  return box.sql("SELECT " + expression + " FROM outbox_relay.parked ORDER BY entry");
}

}  // namespace outbox::test
