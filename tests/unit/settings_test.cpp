#include <fstream>
#include <sstream>

#include "cli/help.h"
#include "cli/settings/sources.h"
#include "tests/unit/events.h"

namespace outbox {
namespace {

using Strings = std::vector<std::string>;

Resolved resolve_despite_mistakes(Strings arguments, const Strings& variables = {}, const std::string& toml = "") {
  if (!toml.empty()) {
    const auto path = testing::TempDir() + testing::UnitTest::GetInstance()->current_test_info()->name() + ".toml";
    std::ofstream{path} << toml;
    arguments.push_back("--config=" + path);
  }
  return resolve_settings(read_command_line(arguments), read_environment(variables));
}

Settings resolve(const Strings& arguments, const Strings& variables = {}, const std::string& toml = "") {
  const auto resolved = resolve_despite_mistakes(arguments, variables, toml);
  if (resolved.refusal.error) throw Error{*resolved.refusal.error};
  return resolved.settings;
}

TEST(Settings, AFlagBeatsAVariableWhichBeatsTheFile) {
  const auto settings =
      resolve({"--slot", "flag", "run"}, {"OUTBOX_RELAY_SLOT=variable", "OUTBOX_RELAY_TABLE=variable"},
              "slot = 'file'\ntable = 'file'\npublication = 'file'\n");
  EXPECT_EQ(settings.slot, "flag");
  EXPECT_EQ(settings.tables->front().text.name, "variable");
  EXPECT_EQ(settings.capture().publication, "file");
}

Strings tables_of(const Settings& settings) {
  Strings names;
  for (const auto& pattern : settings.table_patterns()) names.push_back(pattern.str());
  return names;
}

TEST(Settings, TablesAreRepeatableInEverySource) {
  EXPECT_THAT(tables_of(resolve({"run", "--table", "A", "--table", "Tenant_*.outbox", "--table", "a"})),
              ElementsAre("a", "tenant_*.outbox"));
  EXPECT_THAT(tables_of(resolve({"run"}, {R"(OUTBOX_RELAY_TABLE=a, "b,*".c,)"})), ElementsAre("a", R"("b,*".c)"));
  EXPECT_THAT(tables_of(resolve({"run", "--message-prefix", "p"}, {"OUTBOX_RELAY_TABLE="})), ElementsAre());
  const std::string file = "table = ['a', 'b']\n[[outbox]]\ntable = 'c'\n";
  EXPECT_THAT(tables_of(resolve({"run"}, {}, file)), ElementsAre("a", "b", "c"));
  EXPECT_THAT(tables_of(resolve({"run", "--table", "d"}, {}, file)), ElementsAre("d", "c"));
  EXPECT_THAT(tables_of(resolve({"replay", "--table", "b"}, {}, file)), ElementsAre("b"));
  EXPECT_THAT(tables_of(resolve({"run"}, {}, "[[outbox]]\ntable = 'c'")), ElementsAre("c"));
}

TEST(Settings, AWildcardCountsOnlyOutsideQuotes) {
  EXPECT_TRUE(TablePattern::parse("t_*.out*").matches({"t_1", "outbox"}));
  EXPECT_FALSE(TablePattern::parse("t_*.out*").matches({"tx1", "outbox"}));
  EXPECT_FALSE(TablePattern::parse(R"("t_*".outbox)").matches({"t_1", "outbox"}));
  EXPECT_EQ(TablePattern::parse(R"(t_*."it's_")").matches_sql("s", "n"), R"(n = 'it''s_' AND s LIKE 't\_%')");
}

TEST(Settings, AMistakeInASectionIsNamedWithItsLine) {
  for (const auto& [file, cause] : {std::pair{"[outbox]\ntable = 'a'", "[[outbox]]"},
                                    {"[[outbox]]\nexchange = 'x'", "needs one table"},
                                    {"[[outbox]]\ntable = ['a', 'b']", "needs one table"},
                                    {"[[outbox]]\ntable = 'a'\nslot = 'x'", "move it above"},
                                    {"[[outbox]]\ntable = 'a'\nroutingkey = 'x'", "routing-key"},
                                    {"[[outbox]]\ntable = 'a'\nrouting_key = '{'", "stray brace"}}) {
    EXPECT_THAT(failure_of([&toml = file] { resolve({"run"}, {}, toml); }), AllOf(HasSubstr(cause), HasSubstr("line")));
  }
}

TEST(Settings, ASpanThatMayMeanMonthsWarnsWhereTheReleaseTookItForMinutes) {
  const auto settings = resolve({"run", "--after-confirm", "mark", "--retain", "1M"});
  EXPECT_EQ(settings.cleanup.retain, 1min);
  EXPECT_THAT(settings.warnings, ElementsAre(HasSubstr("--retain takes M for minutes")));
  EXPECT_THAT(resolve({"replay", "--since", "2M", "--until", "1m"}).warnings, ElementsAre(HasSubstr("--since")));
}

TEST(Settings, AFlagThatTakesOneValueWarnsWhenItIsGivenTwice) {
  const auto settings = resolve({"run", "--slot", "a", "--table", "a", "--slot", "b", "--table", "b"});
  EXPECT_EQ(settings.slot, "b");
  EXPECT_THAT(settings.warnings, ElementsAre(HasSubstr("--slot is given twice")));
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
  EXPECT_EQ(settings.mapping.templates.exchange.fixed(), "");
  EXPECT_EQ(settings.mapping.templates.routing_key->fixed(), "");
  EXPECT_TRUE(settings.run.drain);
  EXPECT_FALSE(resolve({"run", "--drain=false"}, {"OUTBOX_RELAY_DRAIN=true"}).run.drain);
}

TEST(Settings, ACommaInAPasswordDoesNotSplitAList) {
  const auto addresses = resolve({"run"}, {"OUTBOX_RELAY_AMQP=amqp://u:a,b@one, amqp://two\r\n"}).broker.addresses;
  ASSERT_EQ(addresses.size(), 2);
  EXPECT_EQ(addresses[0].password, "a,b");
  EXPECT_EQ(addresses[1].host, "two");
}

TEST(Settings, ArgumentsKeepTheirText) {
  const auto settings = resolve({"parked", "--routing-key", "--json", "retry", "[a,b]", "--", "--all", "-1"});
  EXPECT_EQ(settings.mapping.templates.routing_key->fixed(), "--json");
  EXPECT_EQ(settings.operands, (Strings{"retry", "[a,b]", "--all", "-1"}));
  EXPECT_FALSE(settings.json || settings.all);
  EXPECT_EQ(resolve({"run", "--slot", "first", "--slot=last"}).slot, "last");
  EXPECT_EQ(resolve({"run", "--amqp", "amqp://a", "--amqp=amqp://b"}).broker.addresses.size(), 2);
}

TEST(Settings, TheVerbIsFoundBesideAMistake) {
  EXPECT_EQ(read_command_line(Strings{"init", "--slot", "run", "--bogus"}).words, Strings{"init"});
  EXPECT_EQ(read_command_line(Strings{"--slot", "run", "--bogus=1", "init"}).words, Strings{"init"});
  EXPECT_EQ(read_command_line(Strings{"--bogus", "--drain", "run"}).words, Strings{"run"});
  const auto doubtful = read_command_line(Strings{"--slto", "run", "--drian", "x", "init", "--bogus", "y"});
  EXPECT_EQ(doubtful.doubtful_words, (Strings{"run", "x"}));
  EXPECT_EQ(doubtful.words.at(0), "init");
}

TEST(Settings, ASuggestedCommandRepeatsAnAddressUnlessItMayHoldASecret) {
  const auto repeated = [](const std::string& flag, const std::string& value) {
    return flags_to_repeat(read_command_line(Strings{"run", flag, value})).at(0).spelling;
  };
  EXPECT_EQ(repeated("--postgres", "postgresql://relay@db:5433/shop"), "--postgres postgresql://relay@db:5433/shop");
  EXPECT_EQ(repeated("--postgres", "host=db user=relay"), "--postgres 'host=db user=relay'");
  for (const char* address : {"postgresql://relay:pw@db/shop", "postgresql://relay:p@w@db", "host=db password = pw",
                              "postgresql://db?p%61ssword=pw", "sslpassword=pw", "oauth_client_secret=pw"})
    EXPECT_EQ(repeated("--postgres", address), R"(--postgres "${same_postgres:?}")");
  EXPECT_EQ(repeated("--amqp", "amqps://relay:pw@mq"), R"(--amqp "${same_amqp:?}")");
  EXPECT_EQ(repeated("--header", "token=pw"), R"(--header "${same_header:?}")");
}

TEST(Settings, ThoseThatSayHowToFailAreReadBesideAnyMistake) {
  const auto [settings, refusal] = resolve_despite_mistakes(
      {"run", "--bogus", "--max-in-flight=0", "--log-format", "json"},
      {"OUTBOX_RELAY_BOGUS=1", "OUTBOX_RELAY_LISTEN=:9464\r\n"}, "bogus = 1\non_fatal = 'wait'\nslot = [1]\n");
  EXPECT_THAT(refusal.error.value().what(), HasSubstr("unknown flag --bogus"));
  EXPECT_TRUE(settings.log_as_json);
  EXPECT_EQ(settings.run.listen.value().port, 9464);
  EXPECT_TRUE(settings.run.wait_on_fatal);
  EXPECT_FALSE(
      resolve_despite_mistakes({"run", "--bogus", "--routing-key", "--on-fatal=wait"}).settings.run.wait_on_fatal);
}

TEST(Settings, TheVariablesOfAKubernetesServiceAreNotOurs) {
  for (const std::string service : {"OUTBOX_RELAY", "OUTBOX_RELAY_METRICS", "OUTBOX_RELAY_AMQP"}) {
    for (const auto* link : {"_SERVICE_HOST=10.0.0.1", "_SERVICE_PORT=9464", "_SERVICE_PORT_HTTP_METRICS=9464",
                             "_PORT=tcp://10.0.0.1:9464", "_PORT=udp://[fd00::1]:53", "_PORT=sctp://10.0.0.1:9",
                             "_PORT_9464_TCP=tcp://10.0.0.1:9464", "_PORT_9464_TCP_PROTO=tcp", "_PORT_53_UDP_PORT=53",
                             "_PORT_9_SCTP_ADDR=10.0.0.1"}) {
      const auto layer = read_environment(Strings{service + link});
      EXPECT_TRUE(layer.given.empty() && !layer.refusal.error) << service << link;
    }
  }
}

TEST(Settings, AVariableThatOnlyResemblesAServiceLinkIsRefused) {
  for (const std::string name : {"TRANSPORT", "PORT", "AMQP_PORT", "LISTEN_PORT", "EXPORT_TRACES", "PORT_NUMBER",
                                 "SERVICE_NAME", "MYSERVICE_HOST", "PORT_9464", "SERVICE_PORTS"}) {
    EXPECT_THAT(failure_of([&] { resolve({"run"}, {"OUTBOX_RELAY_" + name + "=5672"}); }),
                HasSubstr("unknown variable OUTBOX_RELAY_" + name));
  }
  EXPECT_THAT(failure_of([&] { resolve({"run"}, {"OUTBOX_RELAY_TRANSPORT=tcp://mq"}); }), HasSubstr("TRANSPORT"));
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

TEST(Help, ShowsEachVerbItsOwnFlagsAndNoneThatItRefuses) {
  for (const auto& verb : all_verbs()) {
    const auto text = help_text(&verb);
    for (const auto& setting : all_settings()) {
      const bool shown = text.find("\n  --" + std::string{setting.name} + " ") != std::string::npos;
      if (setting.verbs.empty() && verb.name != "run") continue;  // `run` uses every shared setting
      EXPECT_EQ(shown, setting.belongs_to(verb.name)) << verb.name << " --" << setting.name;
    }
  }
}

TEST(Help, LeavesOutSharedFlagsThatMakeNoDifferenceThoughTheyAreAccepted) {
  EXPECT_THAT(help_text(find_verb("healthcheck")), Not(HasSubstr("--postgres")));
  EXPECT_THAT(help_text(find_verb("status")), Not(HasSubstr("--amqp")));
  EXPECT_EQ(resolve({"healthcheck", "--postgres", "host=db", "--slot", "s"}).slot, "s");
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
