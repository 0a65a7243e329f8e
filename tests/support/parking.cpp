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

std::string insert_for(Sandbox& box, int aggregate, int body, const std::string& type, Columns columns) {
  columns.insert({{"aggregate_id", std::to_string(aggregate)}, {"event_type", "'" + type + "'"}});
  return insert_event(box, body, columns);
}

void limit_full_queue(Sandbox& box, int length) {
  box.broker.api("PUT", "policies/" + box.name + "/limit",
                 R"({"pattern": "^full$", "definition": {"overflow": "reject-publish", "max-length": )" +
                     std::to_string(length < 0 ? 10'000'000 : length) + "}}");
}

void wait_until_deferred(Sandbox& box, int count) {
  box.sql.wait_until("(SELECT count(*) FROM outbox_relay.deferred) = " + std::to_string(count));
}

Numbers deferred(Sandbox& box) {
  Numbers bodies;
  for (const std::string& body : box.sql("SELECT fields ->> 'payload' FROM outbox_relay.deferred ORDER BY entry"))
    bodies.push_back(std::stoi(body));
  return bodies;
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
