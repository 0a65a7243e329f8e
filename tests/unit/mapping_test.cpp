#include "relay/mapping/mapping.h"

#include "relay/mapping/json_headers.h"
#include "tests/unit/events.h"

namespace outbox {
namespace {

template <typename Value>
Value header(const HeaderTable& headers, const std::string& name) {
  return std::get<Value>(std::ranges::find(headers, name, &Header::name)->value.content);
}

std::string why_invalid(const std::vector<Cell>& cells) {
  return failure_of<InvalidEvent>([&] { std::ignore = Mapping{{}}.message(event_of(cells)); });
}

TEST(Mapping, NeedsOnlyAPayload) {
  const auto event = event_of({{"payload", std::nullopt, ColumnKind::bytes}}, 0x1'0000'00AB, 3);
  const auto message = Mapping{{}}.message(event);
  EXPECT_EQ(message.id, "1/AB-3");
  EXPECT_EQ(message.route.topic, "");
  EXPECT_EQ(message.body, "");
  EXPECT_EQ(message.content_type, "application/octet-stream");
  EXPECT_EQ(message.time, std::chrono::sys_seconds{1'700'000'000s});
  EXPECT_EQ(header<std::int64_t>(message.headers, "outbox_seq"), 3);
}

TEST(Mapping, ReadsEachRowByItsOwnColumns) {
  Mapping mapping{{}};
  EXPECT_EQ(mapping.message(event_of({{"aggregate_type", "a"}, {"event_type", "e"}, {"payload", ""}})).route.topic,
            "a.e");
  EXPECT_EQ(mapping.message(event_of({{"payload", ""}, {"event_type", "f"}})).route.topic, "f");
}

TEST(Mapping, ANewColumnDisplacesNoneOfTheAcceptedTable) {
  const auto event = event_of({{"data", "new"}, {"payload", "old"}});
  Mapping mapping{{}};
  EXPECT_THROW(std::ignore = mapping.message(event), InvalidEvent);
  mapping.accept({{0, {.accepted = {{"payload"}}}}});
  EXPECT_EQ(mapping.message(event).body, "old");
}

TEST(Mapping, AnIdPrefixGoesBeforeEveryIdButIsNoPartOfTheRows) {
  Mapping mapping{{.id_prefix = "eu:"}};
  EXPECT_EQ(mapping.message(event_of({{"payload"}}, 0xAB, 3)).id, "eu:0/AB-3");
  const auto event = event_of({{"id", "42"}, {"payload"}});
  EXPECT_EQ(mapping.message(event).id, "eu:42");
  EXPECT_EQ(mapping.message_id(event), "eu:42");
  EXPECT_EQ(mapping.row_id(event), "42");
  EXPECT_THROW(std::ignore = mapping.message(event_of({{"id", ""}, {"payload"}})), InvalidEvent);
}

TEST(Mapping, TemplatesTakeRolesThenColumns) {
  Mapping mapping{{.columns = {{Role::event_type, "kind"}},
                   .templates = {.routing_key = Template{"{{{event_type}}}.{region}", "--routing-key"}}}};
  EXPECT_EQ(
      mapping.message(event_of({{"event_type", "no"}, {"kind", "yes"}, {"Region", "eu"}, {"payload", ""}})).route.topic,
      "{yes}.eu");
  for (const auto* text : {"{", "a}", "{}", "{a{b}}"}) EXPECT_THROW(Template(text, ""), Error) << text;
}

TEST(Mapping, NamesWhatMakesARowInvalid) {
  EXPECT_THAT(why_invalid({{"payload"}, {"id"}}), HasSubstr("id is NULL"));
  EXPECT_THAT(why_invalid({{"payload"}, {"event_type"}}), HasSubstr("\"event_type\" is NULL"));
  EXPECT_THAT(why_invalid({{"other"}}), HasSubstr("--column payload="));
  const std::vector<std::pair<std::string, std::string>> headers{
      {"[1]", "not a JSON object"},           {"{secret", "not valid JSON"},
      {R"({"CC": []})", "reserved"},          {R"({"BCC": "x"})", "reserved"},
      {R"({"Outbox_LSN": 1})", "reserved"},   {R"({"aggregate_id": "2"})", "contradicts"},
      {R"({"a": 1, "a": 2})", "two members"}, {R"("text")", "not a JSON object"},
      {std::string(100, '['), "deeper"}};
  for (const auto& [json, reason] : headers) {
    EXPECT_THAT(why_invalid({{"payload"}, {"aggregate_id", "1"}, {"headers", json}}),
                AllOf(HasSubstr(reason), Not(HasSubstr("secret"))));
  }
}

TEST(Mapping, AnEventThatCannotBeMappedKeepsItsId) {
  EXPECT_EQ(Mapping{{}}.message_id(event_of({{"id", "42"}, {"renamed"}})), "42");
}

TEST(Headers, NumbersAreNeverRounded) {
  const auto headers = parse_headers(
      R"({"int": -9007199254740993, "real": 0.10, "over": 9223372036854775808, "huge": 100000000000000000000, "fine": 0.12345678901234567890123})");
  EXPECT_EQ(header<std::int64_t>(headers, "int"), -9007199254740993);
  EXPECT_EQ(header<double>(headers, "real"), 0.1);
  EXPECT_EQ(header<std::string>(headers, "over"), "9223372036854775808");
  EXPECT_EQ(header<std::string>(headers, "huge"), "100000000000000000000");
  EXPECT_EQ(header<std::string>(headers, "fine"), "0.12345678901234567890123");
  EXPECT_TRUE(parse_headers("null").empty());
}

}  // namespace
}  // namespace outbox
