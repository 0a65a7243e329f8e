#include <rapidcheck.h>

#include <set>

#include "base/backoff.h"
#include "base/text.h"
#include "telemetry/log.h"
#include "tests/unit/events.h"

namespace outbox {
namespace {

TEST(Base64, NeedsNoPadding) {
  for (const auto* text : {"YQ==", "YQ=", "YQ"}) EXPECT_EQ(from_base64(text), "a") << text;
  EXPECT_EQ(from_base64("YWI"), "ab");
  for (const auto* text : {"Y", "YQ==YQ==", "Y-_Q"}) EXPECT_EQ(from_base64(text), std::nullopt) << text;
}

TEST(Lsn, ReadsWhatItWritesInEitherCase) {
  EXPECT_EQ(Lsn::parse("16/b374D848"), Lsn{0x16B374D848});
  EXPECT_EQ(Lsn{0x100000001}.str(), "1/1");
  EXPECT_TRUE(rc::check([](std::uint64_t offset) { RC_ASSERT(Lsn::parse(Lsn{offset}.str()) == Lsn{offset}); }));
  for (const auto* text : {"", "/", "1/", "16", "1/2/3", "-1/0", "1/100000000", "g/0", "0x1/0"})
    EXPECT_FALSE(Lsn::parse(text)) << text;
}

TEST(Units, SizesAsPeopleTypeThem) {
  for (const auto* text : {"1GB", "1gb", "1 GiB", " 1g ", "1024MB", "1073741824", "1Gi"})
    EXPECT_EQ(parse_size(text), Bytes{1U << 30U}) << text;
  EXPECT_EQ(parse_size("1.5kB"), Bytes{1536});
  for (const auto* text : {"", "GB", "-1GB", "1,5GB", "1GB2", "1e3GB", "nanGB", "1.5", "99999999999TB"})
    EXPECT_FALSE(parse_size(text)) << text;
}

TEST(Units, DurationsNeedAUnit) {
  EXPECT_EQ(parse_duration("1h30m"), 90min);
  EXPECT_EQ(parse_duration("7 days"), 168h);
  EXPECT_EQ(parse_duration("0.5S"), 500ms);
  EXPECT_EQ(parse_duration("0"), 0ms);
  for (const auto* text : {"", "10", "-1s", "1h30", "1y", "99999999d"}) EXPECT_FALSE(parse_duration(text)) << text;
}

TEST(Timestamp, ReadsIsoAndPostgresStyles) {
  for (const auto* text : {"2026-01-31T07:15:59.25Z", "2026-01-31 08:15:59.250+01", "2026-01-31T01:45:59,25-05:30",
                           "2026-01-31 09:15:59.2500009 +0200"}) {
    ASSERT_TRUE(parse_time(text)) << text;
    EXPECT_EQ(format_time(parse_time(text)->time), "2026-01-31T07:15:59.250000Z");
    EXPECT_TRUE(parse_time(text)->has_zone);
  }
  EXPECT_FALSE(parse_time("2026-01-31 08:15")->has_zone);
  for (const auto* text :
       {"", "infinity", "2026-02-30", "2026-01-31T24:00Z", "2026-01-31 08:15:59+00 BC", "01/02/2026"}) {
    EXPECT_FALSE(parse_time(text)) << text;
  }
}

TEST(Backoff, GrowsToItsCapWithJitter) {
  Backoff backoff{100ms, 1s, 1};
  EXPECT_LE(backoff.next(), 100ms);
  for (int attempt = 0; attempt < 4; ++attempt) std::ignore = backoff.next();
  std::set<Duration> delays;
  for (int attempt = 0; attempt < 100; ++attempt) delays.insert(backoff.next());
  EXPECT_GE(*delays.begin(), 500ms);
  EXPECT_LE(*delays.rbegin(), 1s);
  EXPECT_GT(delays.size(), 50);
  backoff.reset();
  EXPECT_LE(backoff.next(), 100ms);
}

TEST(Text, KnowsUtf8) {
  EXPECT_TRUE(is_utf8(std::string(5000, 'a') + "é€😀"));
  for (const auto* text : {"\xFF", "a\xC3", "\xC0\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80"})
    EXPECT_FALSE(is_utf8(text));
}

TEST(Text, KnowsJsonByItsGrammar) {
  EXPECT_TRUE(is_json(R"(["\ud83d", "\uDE00"])"));
  EXPECT_FALSE(is_json(R"(["\ud83d")"));
  EXPECT_FALSE(is_json("\xEF\xBB\xBF{}"));
  EXPECT_FALSE(is_json(std::string{"{}\0x", 4}));
}

TEST(Text, ALongJsonStringIsTheSameWhereverItsPiecesEnd) {
  std::string text;
  while (text.size() < 300'000) text += "😀\"é\n€";
  for (int shift = 0; shift < 11; ++shift) {
    std::string appended;
    append_json_string(appended, text.insert(0, "a"));
    EXPECT_TRUE(appended == json_string(text)) << shift;
  }
}

TEST(Text, ShellWordsStayOneWord) {
  EXPECT_EQ(shell_word("0/16B3-2"), "0/16B3-2");
  EXPECT_EQ(shell_word("a b'; $(x)"), R"sh('a b'\''; $(x)')sh");
  EXPECT_EQ(shell_word(""), "''");
}

TEST(Log, TextCannotForgeALine) {
  EXPECT_EQ(log::printable("é\nerror \x1b[0m\u0085\u2028"), R"(é\x0aerror \x1b[0m\xc2\x85\xe2\x80\xa8)");
  EXPECT_EQ(log::printable("a\xC2"), R"(a\xc2)");
}

}  // namespace
}  // namespace outbox
