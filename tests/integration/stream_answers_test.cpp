// Answers to Open and Metadata that only brokers from 4.2.7 give, or that cannot be staged on a single node.
#include <atomic>
#include <thread>

#include "tests/support/monitor.h"
#include "tests/support/sockets.h"
#include "tests/support/stream_fixture.h"

namespace outbox::test {
namespace {

std::string in_bytes(std::size_t number, int size) {
  std::string bytes;
  while (size-- > 0) bytes += static_cast<char>(number >> (8 * size));
  return bytes;
}

std::string counted(const std::string& text) { return in_bytes(text.size(), 2) + text; }

// Says as little as RabbitMQ's stream protocol allows, to one client at a time. It never names a leader.
class ScriptedBroker {
 public:
  static constexpr std::size_t kOk = 1;

  explicit ScriptedBroker(std::string version) : version_(std::move(version)) {}
  ~ScriptedBroker() { shutdown(listener_.get(), SHUT_RDWR); }

  int port() const { return port_; }

  std::atomic<std::size_t> open_code = kOk;
  std::atomic<std::size_t> metadata_code = kOk;
  std::atomic<std::size_t> create_code = kOk;

 private:
  enum Command {
    kCreate = 13,
    kMetadata = 15,
    kGreeting = 17,
    kMechanisms = 18,
    kLogin = 19,
    kTune = 20,
    kOpen = 21,
    kPartitions = 25,
    kVersions = 27
  };

  static std::string framed(const std::string& content) { return in_bytes(content.size(), 4) + content; }

  std::string answer(const std::string& request) const {
    const auto reply = [&](const std::string& fields) { return framed("\x80" + request.substr(1, 7) + fields); };
    const std::string ok = in_bytes(kOk, 2);
    const std::string none = in_bytes(0, 4);
    const std::string one = in_bytes(1, 4);
    switch (request.at(1)) {
      case kGreeting: return reply(ok + one + counted("version") + counted(version_));
      case kMechanisms: return reply(ok + one + counted("PLAIN"));
      case kLogin: return reply(ok) + framed(in_bytes(kTune, 2) + in_bytes(1, 2) + none + none);
      case kOpen: return reply(in_bytes(open_code, 2) + none);
      case kPartitions:
      case kVersions: return reply(ok + none);
      case kMetadata: return reply(none + one + counted("outbox") + in_bytes(metadata_code, 2) + "\xFF\xFF" + none);
      case kCreate: return reply(in_bytes(create_code, 2));
      default: return "";
    }
  }

  void serve(const Descriptor& client) const {
    for (std::uint32_t size = 0; recv(client.get(), &size, sizeof size, MSG_WAITALL) == sizeof size;) {
      std::string request(ntohl(size), '\0');
      if (recv(client.get(), request.data(), request.size(), MSG_WAITALL) != std::ssize(request)) return;
      const std::string bytes = answer(request);
      send(client.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    }
  }

  std::string version_;
  Descriptor listener_ = tcp_socket(SOCK_CLOEXEC);
  int port_ = listen_on_free_port(listener_);
  std::jthread thread_{[this] {
    for (int client = 0; (client = accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)) >= 0;)
      serve(without_delay(client));
  }};
};

constexpr std::size_t kNoSuchStream = 2;
constexpr std::size_t kNotAvailable = 6;
constexpr std::size_t kNoAccessToVhost = 12;
constexpr std::size_t kInternalError = 15;
constexpr std::size_t kAccessRefused = 16;

class StreamAnswers : public StreamTest {};

TEST_F(StreamAnswers, ARefusedOpenIsWaitedOutOnlyWhereItMayPass) {
  init({"--only", "postgres"});
  ScriptedBroker older{"4.2.6"};
  ScriptedBroker newer{"4.2.7+1"};
  older.open_code = newer.open_code = kNoAccessToVhost;

  destination = stream.flags(older.port());
  EXPECT_TRUE(exits(2, command({"run"}), {"refused access to vhost"}));

  const Monitor monitor;
  destination = stream.flags(newer.port());
  Process& relay = spawn(Strings{"run"} + monitor.flags());
  relay.wait_for_log("a connection limit is reached, the vhost is down or missing, or the user has no permissions");
  monitor.wait_for_readiness(503, "connection limit");
  newer.open_code = ScriptedBroker::kOk;
  monitor.wait_for_readiness(503,
                             "names no leader for stream \"outbox\"; look for a node that is down or in maintenance");
  newer.metadata_code = kNotAvailable;
  monitor.wait_for_readiness(503, "stream not available");
  newer.metadata_code = kAccessRefused;
  EXPECT_TRUE(exits(2, relay.wait(), {"no read permission"}));
}

TEST_F(StreamAnswers, InitSaysThatItFoundAStreamOnlyIfTheBrokerDid) {
  ScriptedBroker scripted{"4.3.3"};
  destination = stream.flags(scripted.port());
  const auto declare = [&](std::size_t metadata_code, std::size_t create_code) {
    scripted.metadata_code = metadata_code;
    scripted.create_code = create_code;
    return command({"init", "--only", "stream"});
  };

  EXPECT_TRUE(exits(0, declare(kAccessRefused, ScriptedBroker::kOk), {"created stream"}));
  EXPECT_TRUE(exits(2, declare(kAccessRefused, kAccessRefused), {"no configure permission"}));
  EXPECT_TRUE(exits(1, declare(kNotAvailable, ScriptedBroker::kOk), {"stream not available"}));
  EXPECT_TRUE(exits(1, declare(kNoSuchStream, kInternalError), {"internal error"}));
}

}  // namespace
}  // namespace outbox::test
