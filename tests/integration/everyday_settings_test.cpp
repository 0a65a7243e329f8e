// Configuration as people write it gives the clean result, or a message that names the cause.
#include "tests/support/fixture.h"
#include "tests/support/json.h"
#include "tests/support/parking.h"

namespace outbox::test {
namespace {

const Strings kDrain = {"run", "--drain"};

class EverydaySettings : public RelayTest {
 protected:
  EverydaySettings() { init(); }

  Strings config(const std::string& toml) const { return {"--config", dir.write("relay.toml", toml)}; }

  // Gives the role and the broker user, both called `name`, this password.
  void create_logins(const std::string& password) {
    create_role("LOGIN REPLICATION");
    create_write_only_user();
    sql("ALTER ROLE " + name + " PASSWORD $$" + password + "$$");
    broker.api("PUT", "users/" + name, R"({"tags": "", "password": )" + json_string(password) + "}");
  }

  void log_in_with(const std::string& postgres_password, const std::string& amqp_password) {
    postgres_url = postgres.url(name, {name + ":" + postgres_password});
    amqp_url = broker.url(name, {name + ":" + amqp_password});
  }

  std::size_t delivered_with(const Strings& flags) {
    insert();
    return drain(flags).size();
  }

  TempDir dir;
};
FOR_ONE_PLUGIN(EverydaySettings);

TEST_P(EverydaySettings, AFileFromWindowsWorks) {
  insert();
  const Message message = drain(config("\xEF\xBB\xBFrouting_key = \"windows.{event_type}\"\r\n# a comment\r\n"
                                       "max_in_flight = \"10\"\r\nstrict_order = \"true\"\r\nhistory = \"1 GiB\"\r\n"
                                       "\r\n[header]\r\nversion = 2\r\n"))
                              .at(0);
  EXPECT_EQ(message.routing_key, "windows.placed");
  EXPECT_EQ(message.headers.at("version").text, "2");
}

TEST_P(EverydaySettings, VariablesFromAFileWithCrlfWork) {
  insert();
  ASSERT_TRUE(exits(0, command(kDrain, {"OUTBOX_RELAY_ROUTING_KEY=windows\r", "OUTBOX_RELAY_HISTORY=1gb\r",
                                        "OUTBOX_RELAY_TABLE=outbox\r", "OUTBOX_RELAY_HEADER=a=1\r\nb=2\r\n"})));
  const Message message = take(1).at(0);
  EXPECT_EQ(message.routing_key, "windows");
  EXPECT_EQ(message.headers.at("a").text + message.headers.at("b").text, "12");
}

TEST_P(EverydaySettings, EverySpellingOfASizeIsTheSameLimit) {
  for (const int size : {1024, 1025}) {
    insert_event(*this, 0, {{"payload", "repeat('1', " + std::to_string(size) + ")::jsonb"}});
  }
  for (const std::string spelling : {"1024", "'1024'", "'1kb'", "'1 KiB'"}) {
    const Strings flags = kParkInvalid + config("max_message_size = " + spelling);
    const Messages messages = deliver(Strings{"replay", "--from-lsn", "earliest"} + flags);
    ASSERT_EQ(messages.size(), 1U) << spelling;
    EXPECT_EQ(messages[0].body.size(), 1024U);
  }
}

TEST_P(EverydaySettings, WhatCannotBeReadIsRefusedWithItsCause) {
  EXPECT_TRUE(exits(2, command(kDrain + config("\r\nhistory = 1gb\r\n")), {"line 2", "quotes"}));
  EXPECT_TRUE(exits(2, command(kDrain + config("history = '1 gigglebyte'")), {"history", "1 gigglebyte"}));
  EXPECT_TRUE(exits(2, command(kDrain + config("grace_period = 10")), {"grace_period", "unit"}));
  EXPECT_TRUE(exits(2, command(kDrain + config(std::string("\xFF\xFE#\0\r\0\n\0", 8))), {"relay.toml", "UTF-8"}));
}

TEST_P(EverydaySettings, EncodedPasswordsWorkAndBareOnesAreExplained) {
  const std::string bare = "p@ss/w:rd%#? +é";
  const std::string encoded = "p%40ss%2Fw%3Ard%25%23%3F%20%2B%C3%A9";
  create_logins(bare);
  log_in_with(encoded, encoded);
  EXPECT_EQ(delivered_with({}), 1U);
  for (const auto& [for_postgres, for_amqp] : {std::pair{bare, encoded}, {encoded, bare}}) {
    log_in_with(for_postgres, for_amqp);
    const Outcome outcome = command(kDrain);
    EXPECT_TRUE(exits(2, outcome, {"percent-encode"}));
    EXPECT_FALSE(mentions(outcome.err, {"w:rd"}));
  }
}

TEST_P(EverydaySettings, OtherPunctuationInAPasswordNeedsNoEncoding) {
  const std::string password = "a:b#c?d&e=f+g!*";
  create_logins(password);
  log_in_with(password, password);
  EXPECT_EQ(delivered_with({}), 1U);
}

TEST_P(EverydaySettings, ASecretFileMayEndInANewline) {
  const std::string password = " p@ss%41 ";
  create_logins(password);
  log_in_with("stale", "stale");
  for (const std::string& content : {password, password + "\n", "\xEF\xBB\xBF" + password + "\r\n"}) {
    const std::string file = dir.write("secret", content);
    EXPECT_EQ(delivered_with({"--postgres-password-file", file, "--amqp-password-file", file}), 1U);
  }
  // The two logins race, so only one may be wrong.
  const Strings files = {"--postgres-password-file", dir.path() + "/absent", "--amqp-password-file",
                         dir.path() + "/secret"};
  EXPECT_TRUE(exits(2, command(kDrain + files), {"absent"}));
}

}  // namespace
}  // namespace outbox::test
