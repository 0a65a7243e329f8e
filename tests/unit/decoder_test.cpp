#include "cdc/decode/decoder.h"

#include <rapidcheck.h>

#include <fstream>

#include "base/text.h"
#include "cdc/decode/logical_message.h"
#include "tests/unit/events.h"

namespace outbox {
namespace {

using Frames = std::vector<std::string>;
using Values = std::vector<std::optional<std::string>>;

Frames recorded(Plugin plugin) {
  std::ifstream file{std::string{OUTBOX_SOURCE_DIR "/tests/unit/frames/"}.append(name_of(plugin)) + ".hex"};
  Frames frames;
  for (std::string line; std::getline(file, line);) frames.push_back(from_hex(line).value());
  return frames;
}

std::vector<Change> decode(Plugin plugin, const Frames& frames) {
  const DecoderConfig config{.tables = {{.names = {{"public", "outbox"}}}}, .message_prefix = "events"};
  const auto decoder = plugin == Plugin::pgoutput ? make_pgoutput_decoder(config) : make_wal2json_decoder(config);
  std::vector<Change> changes;
  for (const auto& frame : frames) {
    if (auto change = decoder->decode(frame); !std::holds_alternative<Irrelevant>(change))
      changes.push_back(std::move(change));
  }
  return changes;
}

class Decoding : public testing::TestWithParam<Plugin> {};
INSTANTIATE_TEST_SUITE_P(, Decoding, testing::Values(Plugin::wal2json, Plugin::pgoutput),
                         [](const auto& test) { return std::string{name_of(test.param)}; });

TEST_P(Decoding, GivesEveryValueUnchanged) {
  const auto changes = decode(GetParam(), recorded(GetParam()));
  ASSERT_EQ(changes.size(), 8);
  EXPECT_EQ(std::get<Row>(changes[1]).values,
            (Values{"9007199254740993", "true", "12345678901234567890.123456789000", "-0", "\"é\"\n\\",
                    std::string{"\0\xff\\", 3}, R"({"a": [1]})", "2026-01-31 07:15:59.25+00"}));
  EXPECT_EQ(std::get<Row>(changes[2]).values, (Values{"-1", "false", {}, {}, "", "", {}, {}}));
  EXPECT_EQ(std::get<LogicalMessage>(changes[3]).content, "hello");
  EXPECT_EQ(*std::get<Row>(changes[6]).layout,
            (Layout{{"id", ColumnKind::integer}, {"payload", ColumnKind::bytes}, {"extra", ColumnKind::text}}));
  EXPECT_EQ(std::get<Row>(changes[1]).layout, std::get<Row>(changes[2]).layout);
}

TEST(Plugins, AgreeOnTransactions) {
  const auto first = decode(Plugin::wal2json, recorded(Plugin::wal2json));
  const auto second = decode(Plugin::pgoutput, recorded(Plugin::pgoutput));
  const auto transaction = std::get<Begin>(first.at(0)).transaction;
  EXPECT_EQ(transaction, std::get<Begin>(second.at(0)).transaction);
  EXPECT_EQ(std::get<Commit>(first.at(4)).end, std::get<Commit>(second.at(4)).end);
  EXPECT_GT(std::get<Commit>(first.at(4)).end, transaction.commit_lsn);
}

TEST_P(Decoding, RefusesEveryTruncationOfAFrameThatMatters) {
  const auto frames = recorded(GetParam());
  int tried = 0;
  for (auto last = frames.begin(); last != frames.end(); ++last) {
    Frames cut{frames.begin(), last + 1};
    if (decode(GetParam(), cut).size() == decode(GetParam(), {frames.begin(), last}).size()) continue;
    for (; !cut.back().empty(); ++tried) {
      cut.back().pop_back();
      EXPECT_THROW(decode(GetParam(), cut), Error) << to_hex(cut.back());
    }
  }
  EXPECT_GT(tried, 300);
}

TEST_P(Decoding, GivesAnErrorOrAWholeRowForDamagedFrames) {
  const auto original = recorded(GetParam());
  int refused = 0;
  EXPECT_TRUE(rc::check([&](const std::vector<std::tuple<std::uint16_t, std::uint16_t, char>>& damage) {
    auto frames = original;
    for (const auto& [frame, offset, byte] : std::span{damage}.first(std::min<std::size_t>(damage.size(), 2))) {
      auto& victim = frames[frame % frames.size()];
      victim[offset % victim.size()] = byte;
    }
    try {
      for (const auto& change : decode(GetParam(), frames)) {
        if (const auto* row = std::get_if<Row>(&change)) RC_ASSERT(row->values.size() == row->layout->size());
      }
    } catch (const Error&) {
      ++refused;
    }
  }));
  EXPECT_GT(refused, 0);
}

TEST(Wal2json, KeepsANumberThatNoDoubleHolds) {
  const auto huge = "-1" + std::string(5000, '0') + ".5";
  const auto column = R"({"name":"n","typeoid":1700,"value":)" + huge + "}";
  const auto changes = decode(Plugin::wal2json, {R"({"action":"I","schema":"public","table":"outbox","columns":[)" +
                                                 column + "," + column + "]}"});
  EXPECT_EQ(std::get<Row>(changes.at(0)).values, (Values{huge, huge}));
}

TEST(Wal2json, LongValuesArriveWhateverTheyHold) {
  const auto frame = [](int type, const std::string& value) {
    return R"({"action":"I","schema":"public","table":"outbox","columns":[{"name":"value","typeoid":23,"value":1},)"
           R"({"name":"b","typeoid":)" +
           std::to_string(type) + R"(,"value":)" + json_string(value) + "}]}";
  };
  std::string awkward;
  while (awkward.size() < 100'000) awkward += "😀,\"value\":\"\x01\\\né\\";
  for (const std::string shift : {"", "\\", "\b\f\r\t/\x1f\x7f"}) {
    EXPECT_EQ(std::get<Row>(decode(Plugin::wal2json, {frame(25, shift + awkward)}).at(0)).values,
              (Values{"1", shift + awkward}));
  }
  for (const std::string prefix : {"", "\\x"}) {
    EXPECT_EQ(std::get<Row>(decode(Plugin::wal2json, {frame(17, prefix + to_hex(awkward))}).at(0)).values,
              (Values{"1", awkward}));
  }
}

TEST(Wal2json, RowsShareALayoutOnlyWhileTheirColumnsStayTheSame) {
  const auto frame = [](const std::string& lsn, const std::string& column) {
    return R"({"action":"I","lsn":")" + lsn + R"(","schema":"public","table":"outbox","columns":[{"name":)" + column +
           "}]}";
  };
  const auto changes = decode(Plugin::wal2json, {frame("0/1", R"("a","typeoid":25,"value":"ab")"),
                                                 frame("0/2", R"("a","typeoid":25,"value":"")"),
                                                 frame("0/3", R"("a","typeoid":17,"value":"ab")")});
  const auto row = [&](std::size_t index) { return std::get<Row>(changes.at(index)); };
  EXPECT_EQ(row(0).layout, row(1).layout);
  EXPECT_EQ(row(1).values, Values{""});
  EXPECT_EQ(row(2).values, Values{"\xab"});
  EXPECT_THROW(decode(Plugin::wal2json, {frame("0/1", R"("a","typeoid":25,"value":nul)")}), Error);
}

TEST(Wal2json, ReadsAMessageOfAnyBytes) {
  const auto changes =
      decode(Plugin::wal2json,
             {"{\"action\":\"M\",\"transactional\":true,\"prefix\":\"events\",\"content\":\"\xFF\x80é\\n\"}"});
  EXPECT_EQ(std::get<LogicalMessage>(changes.at(0)).content, "\xFF\x80é\n");
}

TEST(LogicalMessages, KeepThePayloadsOwnBytes) {
  std::shared_ptr<const Layout> layout;
  const auto row = row_of_message(
      R"( {"id":7, "event_type" : "a\",:}", "payload": {"n":  1.0e2, "s": ["}\\"]} , "headers":null} )", layout);
  EXPECT_EQ(row.values, (Values{"7", "a\",:}", R"({"n":  1.0e2, "s": ["}\\"]})", {}}));
  for (const auto* content : {"", "[]", "{", R"({"a":1,"a":2})", "{} x"}) {
    EXPECT_EQ(row_of_message(content, layout).values, Values{content});
    EXPECT_EQ(layout->front().name, kUnreadableContent);
  }
}

TEST(Types, ADomainHasTheKindOfItsBase) {
  const TypeCatalog types{{{20000, 20001}, {20001, 17}, {20002, 20002}}};
  EXPECT_EQ(types.kind_of(20000), ColumnKind::bytes);
  EXPECT_EQ(types.kind_of(20002), ColumnKind::text);
  EXPECT_THROW(std::ignore = types.kind_of(20003), UnknownType);
}

TEST(Names, AreReadAsSqlSpellsThem) {
  EXPECT_EQ(TableName::parse("App.Outbox"), (TableName{"app", "outbox"}));
  EXPECT_EQ(TableName::parse(R"("A.""b"."c d")"), (TableName{"A.\"b", "c d"}));
  for (const auto* text : {"", "a.", ".a", "a.b.c", "\"a", "\"\"", "a b", "a;drop", "1a"})
    EXPECT_THROW(std::ignore = TableName::parse(text), Error) << text;
  EXPECT_TRUE(rc::check([](const std::string& schema, const std::string& name) {
    const TableName table{"s" + schema.substr(0, 60), "N" + name.substr(0, 60)};
    RC_ASSERT(TableName::parse(table.str()) == table && TableName::parse(table.sql()) == table);
  }));
}

TEST(Names, StayTextInReplicationCommands) {
  const DecoderConfig config{.tables = {{.names = {{"a.b", "it's *"}}}}, .publication = "p'\"q"};
  EXPECT_THAT(make_wal2json_decoder(config)->options(), HasSubstr(R"("add-tables" 'a\.b.it''s\ \*')"));
  EXPECT_THAT(make_pgoutput_decoder(config)->options(), HasSubstr(R"(publication_names '"p''""q"')"));
}

}  // namespace
}  // namespace outbox
