// The parts of the stream sink that later releases have to keep, and the edges that no server is made to reach.
#include <gtest/gtest.h>

#include <numeric>

#include "base/partition_hash.h"
#include "base/text.h"
#include "publisher/stream/encoding.h"
#include "publisher/stream/sequencer.h"
#include "publisher/stream/setup.h"
#include "tests/support/hashed_keys.h"

namespace outbox::stream {
namespace {

Question question_for(Lsn commit_lsn, std::uint64_t ordinal) {
  Sequencer sequencer;
  sequencer.follow({"77/shop", 3, {{1, Lsn{0x1000}}, {2, Lsn{0x2000}}}});
  return std::get<Question>(sequencer.decide({.commit_lsn = commit_lsn, .ordinal = ordinal}));
}

TEST(PartitionHash, IsThatOfRabbitMqsClients) {
  for (const auto& [key, hash] : test::kHashedKeys) EXPECT_EQ(partition_hash(key), hash) << key;
}

TEST(SuperStreamSetup, AssumesThePortForAmqpOnlyBesideTheUsualOneForStreams) {
  Config config;
  for (const auto* url :
       {"rabbitmq-stream://u:p@a/v", "rabbitmq-stream://b:5553", "rabbitmq-stream+tls://c", "rabbitmq-stream://d:5551"})
    config.broker.addresses.push_back(BrokerAddress::parse(url, kStreamProtocol));
  const auto addresses = amqp_addresses_of(config);
  ASSERT_EQ(addresses.size(), 2);
  EXPECT_EQ(addresses[0].str(), "amqp://a:5672/v");
  EXPECT_EQ(addresses[0].password, "p");
  EXPECT_TRUE(addresses[1].str().starts_with("amqps://c:5671"));
}

TEST(StreamNumbers, DependOnlyOnTheEventsPlaceAndTheTimelineThatWroteIt) {
  constexpr std::uint64_t kEra = 1ULL << 37U;
  constexpr std::uint64_t kOrdinals = 1ULL << 30U;
  for (const auto& [lsn, ordinal, name, id] :
       std::vector<std::tuple<std::uint64_t, std::uint64_t, std::string, std::uint64_t>>{
           {0xFE0, 0, "1/0.0/", 1 + 0x7F * kOrdinals},
           {0x1000, 5, "2/0.0/", 6 + 0x80 * kOrdinals},
           {kEra - 8, kOrdinals - 1, "3/0.0/", 1ULL << 62U},
           {kEra, 0, "3/1.0/", 1},
           {kEra, kOrdinals, "3/1.1/", 1}}) {
    const auto question = question_for(Lsn{lsn}, ordinal);
    EXPECT_EQ(question.name_prefix, "outbox-relay/77/shop/" + name);
    EXPECT_EQ(id_of(question.first), id);
  }
}

Stamp event(int number) {
  return {.commit_lsn = Lsn{64 * static_cast<std::uint64_t>(number)}, .commit_time = Timestamp{48h + 1s * number}};
}

/// A stream with one event on each page, all written when the backlog had been committed.
class StoredBacklog final : public Leader {
 public:
  StoredBacklog(std::vector<int> events, std::map<std::string, int> last_events)
      : events_(std::move(events)), last_events_(std::move(last_events)) {}

  PublishingId sequence_of(const std::string& name) override {
    return last_events_.contains(name) ? id_of(event(last_events_.at(name))) : 0;
  }
  void publish_as(const std::string& /*name*/) override {}
  void await_replication() override {}
  std::optional<Offset> first_offset() override { return 0; }
  Page last_page() override { return page(events_.size() - 1); }
  void read(Offset from, Offset end, const std::function<void(const Page&)>& on_page) override {
    while (from < end) on_page(page(from++));
  }

  [[nodiscard]] int pages_read() const { return pages_read_; }

 private:
  Page page(Offset offset) {
    ++pages_read_;
    return {offset, Timestamp{50h}, {event(events_.at(offset))}};
  }

  std::vector<int> events_;
  std::map<std::string, int> last_events_;
  int pages_read_ = 0;
};

TEST(StreamSurveys, FindEventsBehindAnEarlierOneThatWasStoredLate) {
  for (const auto& [first, last_events] : std::vector<std::pair<int, std::map<std::string, int>>>{
           {2, {{"0", 3}}}, {2, {{"0", 3}, {"1", 1}}}, {1, {{"0", 3}, {"1", 1}}}}) {
    StoredBacklog stream{{2, 3, 1}, last_events};
    const auto found = survey(stream, {event(first)});
    for (int number = first; number <= 3; ++number) EXPECT_TRUE(found.stored.contains(event(number))) << number;
  }
}

TEST(StreamSurveys, ReadOnlyTheEndOfALongBacklog) {
  std::vector<int> events(5000);
  std::iota(events.begin(), events.end(), 1);
  for (const auto& [first, pages] : {std::pair{5001, 1}, {5000, 1}, {4990, 65}}) {
    StoredBacklog stream{events, {{"0", 5000}}};
    EXPECT_EQ(survey(stream, {event(first)}).stored.contains(event(5000)), first <= 5000);
    EXPECT_EQ(stream.pages_read(), pages);
  }
}

TEST(StreamStamps, HaveAFixedForm) {
  const Stamp stamp{1, Lsn{2}, 3, Timestamp{4us}, 5};
  Entry entry;
  encode({.id = "a"}, stamp, {}, {}, entry);
  EXPECT_EQ(to_hex(entry.bytes.substr(12, 58)),
            "a30e" + to_hex("x-basic-outbox") + "a028" +
                "00000000000000010000000000000002000000000000000300000000000000040000000000000005");
  EXPECT_EQ(read_stamp(entry.bytes), stamp);
  EXPECT_EQ(stable_hash("77/shop"), 0xD536CACD5E39ED8U);
  EXPECT_EQ(read_stamp(entry.bytes.substr(0, 69)), std::nullopt);
}

TEST(StreamFrames, HoldAsManyMessagesAsFitAndNoMore) {
  const Entry entry{"", std::string(100, 'x')};
  constexpr Bytes kRoomForTwo{13 + 2 * 112};
  EXPECT_NO_THROW(entry.require_fit({13 + 112}));
  EXPECT_THROW(entry.require_fit({13 + 111}), InvalidEvent);
  Outgoing outgoing;
  for (PublishingId id = 1; id <= 3; ++id) outgoing.add(1, id, entry, kRoomForTwo);
  outgoing.written(0);
  outgoing.add(1, 4, entry, kRoomForTwo);

  std::vector<std::uint32_t> counts;
  for (Fields rest{outgoing.unsent()}; !rest.rest().empty();) {
    Fields frame{rest.bytes(rest.integer<std::uint32_t>())};
    EXPECT_EQ(to_hex(frame.bytes(5)), "0002000101");
    counts.push_back(frame.integer<std::uint32_t>());
  }
  EXPECT_EQ(counts, (std::vector<std::uint32_t>{2, 1, 1}));
}

TEST(StreamFrames, AChunkIsReadOnlyWhenWholeAndWithoutItsSubEntries) {
  const auto frame =
      make_frame(Command::deliver, std::uint8_t{0}, std::uint16_t{0x5000}, std::uint16_t{2}, std::uint32_t{4},
                 std::uint64_t{7000}, std::uint64_t{1}, Offset{42}, std::uint64_t{0}, std::uint64_t{0},
                 std::uint8_t{0x90}, std::uint16_t{3}, std::uint32_t{99}, Blob{"zipped"}, Blob{"plain"});
  auto bytes = std::string_view{frame}.substr(0, frame.size() - 1);
  EXPECT_FALSE(take_frame(bytes));
  bytes = frame;
  const auto chunk = std::get<Chunk>(take_frame(bytes).value());
  EXPECT_EQ(chunk.first_offset, 42);
  EXPECT_EQ(chunk.written_at, Timestamp{7s});
  EXPECT_EQ(chunk.messages, std::vector<std::string_view>{"plain"});
  EXPECT_EQ(bytes, "");
}

}  // namespace
}  // namespace outbox::stream
