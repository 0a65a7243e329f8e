#include <fstream>
#include <sstream>

#include "cli/settings/layers.h"
#include "tests/unit/events.h"

namespace outbox {
namespace {

using Strings = std::vector<std::string>;

Settings resolve(Strings arguments, const Strings& variables = {}, const std::string& toml = "") {
  if (!toml.empty()) {
    const auto path = testing::TempDir() + testing::UnitTest::GetInstance()->current_test_info()->name() + ".toml";
    std::ofstream{path} << toml;
    arguments.push_back("--config=" + path);
  }
  return resolve_settings(read_command_line(arguments), read_environment(variables));
}

TEST(Settings, AFlagBeatsAVariableWhichBeatsTheFile) {
  const auto settings =
      resolve({"--slot", "flag", "run"}, {"OUTBOX_RELAY_SLOT=variable", "OUTBOX_RELAY_TABLE=variable"},
              "slot = 'file'\ntable = 'file'\npublication = 'file'\n");
  EXPECT_EQ(settings.database.slot, "flag");
  EXPECT_EQ(settings.database.table->name, "variable");
  EXPECT_EQ(settings.database.publication, "file");
}

TEST(Settings, AFileSavedOnWindowsReadsTheSame) {
  const auto settings = resolve(
      {"run"}, {},
      "\xEF\xBB\xBFmax_in_flight = \"10\"\r\nmax-in-flight-bytes = '1 GiB'\r\n[column]\r\npayload = 'Body'\r\n");
  EXPECT_EQ(settings.pipeline.limits.events, 10);
  EXPECT_EQ(settings.pipeline.limits.bytes, mebibytes(1024));
  EXPECT_EQ(settings.mapping.columns.at(Role::payload), "Body");
}

TEST(Settings, AnEmptyValueDoesNotSwallowTheNextFlag) {
  const auto settings = resolve({"run", "--exchange=", "--routing-key", "", "--drain"});
  EXPECT_EQ(settings.mapping.exchange.fixed(), "");
  EXPECT_EQ(settings.mapping.routing_key->fixed(), "");
  EXPECT_TRUE(settings.drain);
  EXPECT_FALSE(resolve({"run", "--drain=false"}, {"OUTBOX_RELAY_DRAIN=true"}).drain);
}

TEST(Settings, ACommaInAPasswordDoesNotSplitAList) {
  const auto addresses = resolve({"run"}, {"OUTBOX_RELAY_AMQP=amqp://u:a,b@one, amqp://two\r\n"}).broker.addresses;
  ASSERT_EQ(addresses.size(), 2);
  EXPECT_EQ(addresses[0].password, "a,b");
  EXPECT_EQ(addresses[1].host, "two");
}

TEST(Settings, TheVariablesOfAKubernetesServiceAreNotOurs) {
  EXPECT_TRUE(read_environment(
                  Strings{"OUTBOX_RELAY_PORT=x", "OUTBOX_RELAY_SERVICE_HOST=x", "OUTBOX_RELAY_METRICS_PORT_9464_TCP=x"})
                  .empty());
}

TEST(Settings, RefusalsNameTheSettingAndNoSecret) {
  const auto refusal = [](const Strings& arguments, const Strings& variables = {}, const std::string& toml = "") {
    auto text = failure_of([&] { resolve(arguments, variables, toml); });
    EXPECT_THAT(text, Not(HasSubstr("secret")));
    return text;
  };
  EXPECT_THAT(refusal({"run", "--postgre=postgresql://u:secret@h"}), HasSubstr("did you mean --postgres?"));
  EXPECT_THAT(refusal({"run", "--postgres", "postgresql://u:a@secret@h/d"}), HasSubstr("%40"));
  EXPECT_THAT(refusal({"run", "--postgres", "postgresql://u:a/secret@h/d"}), HasSubstr("%2F"));
  EXPECT_THAT(refusal({"run", "--postgres", "postgresql://u:secret%@h/d"}), HasSubstr("--postgres"));
  EXPECT_THAT(refusal({"run", "--postgres", "postgresql://u:secret/b==@h/d"}), HasSubstr("%2F"));
  EXPECT_THAT(refusal({"run", "--postgres", "postgresql://u:secret/?a=@h/d"}), HasSubstr("--postgres"));
  EXPECT_THAT(refusal({"run", "--amqp:amqp://u:secret@h"}), HasSubstr("--amqp"));
  EXPECT_THAT(refusal({"run", "--config", "amqp://u:secret@h"}), HasSubstr("--config"));
  EXPECT_THAT(refusal({"run", "--slot", "amqp://u:secret@h"}), HasSubstr("--slot"));
  EXPECT_THAT(refusal({"run", "--table", "amqp://u:secret@h"}), HasSubstr("--table"));
  EXPECT_THAT(refusal({"run", "--only", "amqp"}), HasSubstr("run takes no --only"));
  EXPECT_THAT(refusal({"run"}, {"OUTBOX_RELAY_AMPQ=amqp://u:secret@h"}), HasSubstr("OUTBOX_RELAY_AMQP?"));
  EXPECT_THAT(refusal({"run"}, {"OUTBOX_RELAY_PLUGIN=x"}), HasSubstr("OUTBOX_RELAY_PLUGIN"));
  EXPECT_THAT(refusal({"run"}, {}, "\npostgres = secret"), HasSubstr("line 2"));
  EXPECT_THAT(refusal({"run"}, {}, "grace_period = 10"), AllOf(HasSubstr("grace_period"), HasSubstr("unit")));
}

TEST(Settings, AreAllDocumented) {
  std::stringstream page;
  page << std::ifstream{OUTBOX_SOURCE_DIR "/docs/configuration.md"}.rdbuf();
  for (const auto& setting : all_settings()) {
    EXPECT_NE(page.str().find("`--" + std::string{setting.name}), std::string::npos) << setting.name;
  }
}

}  // namespace
}  // namespace outbox
