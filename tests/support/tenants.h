#pragma once

#include <string>

#include "tests/support/sandbox.h"

namespace outbox::test {

inline const Strings kTenants = {"--table", "tenant_*.outbox"};

// Creates the table tenant_NAME.outbox, whose ids count from 1.
inline void create_tenant(Sandbox& box, const std::string& tenant) {
  box.sql("CREATE SCHEMA tenant_" + tenant + "; CREATE TABLE tenant_" + tenant +
          ".outbox (id serial PRIMARY KEY, aggregate_id text DEFAULT '1', event_type text DEFAULT 'placed', "
          "payload json, headers json, dispatched_at timestamptz)");
}

// A statement that inserts an event with that body, with its semicolon.
inline std::string into_tenant(const std::string& tenant, int body) {
  return "INSERT INTO tenant_" + tenant + ".outbox (payload) VALUES ('" + std::to_string(body) + "');";
}

inline Strings ids(const Messages& messages) {
  Strings all;
  for (const Message& message : messages) all.push_back(message.id());
  return all;
}

}  // namespace outbox::test
