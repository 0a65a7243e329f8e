// Settings that were written for another tool, and set-ups in which another tool owns the table or the queues.
#include "tests/support/fixture.h"
#include "tests/support/json.h"

namespace outbox::test {
namespace {

class PastedSettings : public SandboxTest {};

TEST_F(PastedSettings, ADatabaseUrlForAnotherDriverIsRefusedWithItsCause) {
  const std::string place = "me:secret@127.0.0.1:" + std::to_string(postgres.port()) + "/db";
  const std::vector<std::pair<std::string, Strings>> cases = {
      {"postgresql://" + place + "?schema=public", {"\"schema\"", "--table"}},
      {"postgres://" + place + "?sslmode=disable&connection_limit=5", {"\"connection_limit\"", "remove it"}},
      {"postgresql://" + place + "?ssl=true&serverVersion=16&charset=utf8", {"\"serverVersion\""}},
      {"postgresql://" + place + "?password=a&secret=b", {"percent-encoded"}},
      {"postgresql://" + place + "?password=a@b?secret&x", {"percent-encoded"}},
      {"postgresql://me:a@b?secret=c@" + place.substr(place.find('@') + 1), {"percent-encoded"}},
      {"postgresql://" + place + "?password=secret&pgbouncer=true", {"\"pgbouncer\""}},
      {"postgresql://" + place + "?user=me@server&schema=app", {"\"schema\""}},
      {"postgresql+asyncpg://" + place, {"postgresql://"}},
      {"jdbc:postgresql://" + place, {"jdbc:"}},
      {"Host=127.0.0.1;Port=" + std::to_string(postgres.port()) + ";Password=secret", {"semicolons"}},
      {"host=127.0.0.1;port=" + std::to_string(postgres.port()) + ";password=secret", {"semicolons"}}};
  for (const auto& [url, parts] : cases) {
    postgres_url = url;
    const Outcome outcome = command({"status"});
    EXPECT_TRUE(exits(2, outcome, parts)) << url;
    EXPECT_EQ(outcome.err.find("secret"), std::string::npos) << outcome.err;
  }
}

TEST_F(PastedSettings, TheBrokerGetsTheParametersOfItsUrl) {
  amqp_url += "?heartbeat=30&connection_timeout=10000&channel_max=64&frame_max=16384";
  init();
  start();
  insert();
  EXPECT_EQ(numbers(take(1)), Numbers{1});
  wait_until("the broker shows the heartbeat and the frame size", [&] {
    const std::string connections = broker.api("GET", "connections");
    return mentions(connections, {R"("timeout":30)", R"("frame_max":16384)"});
  });
}

TEST_F(PastedSettings, WhatLooksLikeASlipIsWarnedOfAndKept) {
  init();
  insert();
  const auto dry_run = [&](const Strings& flags, const Strings& env = {}) {
    return command(Strings{"backfill", "--all", "--dry-run"} + flags, env);
  };
  const Outcome quoted = dry_run({}, {R"(OUTBOX_RELAY_ROUTING_KEY="{event_type}")"});
  EXPECT_TRUE(exits(0, quoted, {"OUTBOX_RELAY_ROUTING_KEY has quotes"}));
  EXPECT_EQ(json_at(quoted.out, "/routing_key"), "\"placed\"");
  for (const std::string variable : {"EXCHANGE='outbox'", "HEADER=a=1,b=\"2\"", "PROPERTY=app_id='shop'"})
    EXPECT_TRUE(exits(0, dry_run({}, {"OUTBOX_RELAY_" + variable}), {"has quotes"})) << variable;
  EXPECT_TRUE(exits(2, dry_run({}, {"OUTBOX_RELAY_FORMAT=\"raw\""}), {"has quotes"}));
  EXPECT_TRUE(
      exits_without(0, dry_run({}, {"OUTBOX_RELAY_TABLE=\"outbox\"", "OUTBOX_RELAY_COLUMN=id=\"id\""}), {"quotes"}));

  EXPECT_TRUE(exits(0, dry_run({"--routing-key", "${event_type}"}), {"dollar sign", "$placed"}));
  EXPECT_TRUE(exits(0, dry_run({"--header", "a=1", "--header", "a=2"}), {"--header a is given twice", R"("a":"2")"}));
  EXPECT_TRUE(exits(0, dry_run({"--cloudevents-prefix", "outbox_"}), {"no CloudEvents SDK"}));
}

class OtherOwners : public SandboxTest {};

TEST_F(OtherOwners, InitBindsAQueueThatItsConsumerDeclares) {
  EXPECT_TRUE(
      exits(2, command({"init", "--bind", "nest=order.#", "--queue", "own=#"}), {"\"nest\"", "start the consumer"}));
  broker.api("PUT", "queues/" + name + "/nest", R"({"durable": true})");
  EXPECT_TRUE(exits(0, command({"init", "--bind", "nest=order.#"}), {"\"nest\" is bound"}));
  insert();
  EXPECT_TRUE(exits(0, command({"run", "--drain"})));
  EXPECT_EQ(numbers(take(1, "nest")), Numbers{1});
  EXPECT_EQ(numbers(take(1, "own")), Numbers{1});
}

TEST_F(OtherOwners, TheArgumentsThatInitListsDeclareItsQueueAgain) {
  const std::string arguments = after_last("with the arguments ", command({"init", "--queue", "own=#"}).out);
  EXPECT_NO_THROW(declare_queue("own", "#", arguments));
  EXPECT_ANY_THROW(declare_queue("own", "#"));
}

TEST_F(OtherOwners, InitLeavesTheTableToMigrationsIfAsked) {
  EXPECT_TRUE(exits(2, command({"init", "--no-create-table"}), {"outbox does not exist", "migration"}));
  EXPECT_TRUE(sql.holds("to_regclass('outbox') IS NULL"));
  EXPECT_EQ(slots(), Strings{});
  const std::string creation = R"(CREATE TABLE "public"."outbox")";
  EXPECT_TRUE(mentions(command({"init", "--print-sql"}).out, {creation}));
  EXPECT_TRUE(exits_without(0, command({"init", "--print-sql", "--no-create-table"}), {creation}));
  EXPECT_TRUE(exits(2, command({"init", "--no-create-table", "--create-table"}), {"both"}));
  sql("CREATE TABLE outbox (type text, payload text)");
  EXPECT_TRUE(exits(0, command({"init", "--no-create-table"})));
}

TEST_F(OtherOwners, InitWarnsBeforeAnyMarkerReachesAnotherReader) {
  const std::string advice = "message.prefix.exclude.list=outbox_relay";
  EXPECT_TRUE(exits_without(0, command({"init"}), {advice}));
  slot += "_second";
  EXPECT_TRUE(exits_without(0, command({"init"}), {advice}));
  const std::string other = name + "_debezium";
  sql("SELECT pg_create_logical_replication_slot('" + other + "', 'test_decoding')");
  slot = name + "_third";
  EXPECT_TRUE(exits(0, command({"init"}), {other, advice}));
  EXPECT_EQ(
      sql("SELECT data FROM pg_logical_slot_peek_changes('" + other + "', NULL, NULL) WHERE data LIKE 'message%'"),
      Strings{});
}

}  // namespace
}  // namespace outbox::test
