// Templates, headers and content types, over the column types that tables really have.
#include "tests/support/fixture.h"
#include "tests/support/parking.h"

namespace outbox::test {
namespace {

class Templates : public RelayTest {};
FOR_EACH_PLUGIN(Templates);

TEST_P(Templates, HeadersComeFromAnyColumnAndBeatTheRowsOwn) {
  init();
  sql(R"(ALTER TABLE outbox ADD "TenantId" int)");
  insert_event(*this, 1, {{R"("TenantId")", "7"}, {"headers", R"('{"tenant": false, "kept": 1}')"}});
  const std::string without_tenant = insert_event(*this, 2);
  const Messages messages =
      drain(kParkInvalid + Strings{"--header", "tenant={TenantId}", "--header", "correlation_id={{{event_type}}}=a,b"});
  ASSERT_EQ(numbers(messages), Numbers{1});
  EXPECT_EQ(messages[0].headers.at("tenant"), (Field{'S', "7"}));
  EXPECT_EQ(messages[0].headers.at("kept"), (Field{'l', "1"}));
  EXPECT_EQ(messages[0].properties.at("correlation_id"), "{placed}=a,b");
  EXPECT_EQ(parked(*this), Strings{without_tenant});
}

TEST_P(Templates, UnknownAndReservedNamesAreRefusedAtStart) {
  init();
  const auto run_with = [&](const Strings& flags) { return command(Strings{"run", "--drain"} + flags); };
  EXPECT_TRUE(exits(2, run_with({"--header", "tenant={tennant}"}), {"--header", "tennant"}));
  EXPECT_TRUE(exits(2, run_with({"--exchange", "{target}"}), {"--exchange", "target"}));
  EXPECT_TRUE(exits(2, run_with({"--header", "tenant={id"}), {"--header"}));
  for (const std::string reserved : {"CC", "outbox_lsn"}) {
    EXPECT_TRUE(exits(2, run_with({"--header", reserved + "=x"}), {reserved}));
  }
}

TEST_P(Templates, ContentTypeLabelsTextAndBytesUnlessTheRowDoes) {
  sql("CREATE TABLE outbox (type text, payload text, headers json)");
  init();
  sql(R"(INSERT INTO outbox VALUES ('text', '1', NULL), ('own', '2', '{"content_type": "text/csv"}'))");
  for (const std::string type : {"bytea", "jsonb"}) {
    sql("ALTER TABLE outbox DROP payload, ADD payload " + type);
    sql("INSERT INTO outbox (type, payload) VALUES ('" + type + "', '3')");
  }
  Strings types;
  for (const Message& message : drain({"--content-type", "application/xml; charset=utf-8"})) {
    types.push_back(message.properties.at("content_type"));
  }
  EXPECT_EQ(types, (Strings{"application/xml; charset=utf-8", "text/csv", "application/xml; charset=utf-8",
                            "application/json"}));
}

TEST_P(Templates, DomainsEnumsAndVarcharFillEveryRole) {
  sql("CREATE TYPE kind AS ENUM ('placed', 'on hold'); CREATE DOMAIN document AS jsonb; "
      "CREATE DOMAIN checked_document AS document CHECK (VALUE IS NOT NULL); CREATE DOMAIN moment AS timestamptz(3); "
      "CREATE DOMAIN code AS varchar(8); CREATE DOMAIN flag AS boolean; "
      "CREATE TABLE outbox (id code PRIMARY KEY, aggregate_type varchar(20), event_type kind, "
      "payload checked_document, headers document, created_at moment, dispatched flag, urgent flag)");
  const Strings flags = {"--header", "urgent={urgent}"};
  init(flags);
  sql(R"(INSERT INTO outbox VALUES ('007', 'order', 'on hold', '{"a": 1}', '{"n": 1}', '2024-02-29 12:00Z', false, true))");
  const Messages messages = drain(flags + Strings{"--after-confirm", "mark"});
  const Message& message = messages.at(0);
  EXPECT_EQ(message.id(), "007");
  EXPECT_EQ(message.routing_key, "order.on hold");
  EXPECT_EQ(message.body, R"({"a": 1})");
  EXPECT_EQ(message.properties.at("content_type"), "application/json");
  EXPECT_EQ(message.properties.at("timestamp"), "1709208000");
  EXPECT_EQ(message.headers.at("n"), (Field{'l', "1"}));
  EXPECT_EQ(message.headers.at("urgent").text, "true");
  EXPECT_TRUE(sql.holds("SELECT dispatched FROM outbox"));
  EXPECT_EQ(deliver(Strings{"backfill", "--all"} + flags).at(0).properties, message.properties);
}

TEST_P(Templates, TimesWithAndWithoutAZoneIgnoreTheLocalZone) {
  sql("CREATE TABLE outbox (id int PRIMARY KEY, type text, payload text, created_at timestamptz, sent_at timestamp); "
      "ALTER DATABASE " +
      name + " SET TimeZone = 'Pacific/Auckland'");
  init();
  sql("INSERT INTO outbox VALUES (1, 'zoned', '', '2024-02-29 17:45:00.999999+05:45')");
  sql("ALTER TABLE outbox ALTER created_at TYPE timestamp");
  sql("INSERT INTO outbox VALUES (2, 'plain', '', '2024-02-29 12:00:00.999999')");
  ASSERT_TRUE(exits(0, command({"run", "--drain", "--after-confirm", "mark"}, {"TZ=EST5", "PGTZ=EST5"})));
  for (const Message& message : take(2)) EXPECT_EQ(message.properties.at("timestamp"), "1709208000") << message;
  EXPECT_EQ(sql("SELECT abs(extract(epoch FROM sent_at - (now() AT TIME ZONE 'UTC'))) < 3000 FROM outbox"),
            (Strings{"t", "t"}));
}

}  // namespace
}  // namespace outbox::test
