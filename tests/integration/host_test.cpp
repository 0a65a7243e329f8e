// What the machine around the relay can do to it: descriptors, signals, and clients of --listen.
#include <fcntl.h>
#include <netdb.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include <filesystem>
#include "tests/support/fixture.h"
#include "tests/support/json_items.h"
#include "tests/support/monitor.h"
#include "tests/support/parking.h"

namespace outbox::test {
namespace {

// Holds -1 if nothing listens there.
Descriptor connect_to(const char* address, int port) {
  const addrinfo wanted{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(address, std::to_string(port).c_str(), &wanted, &found) != 0) return Descriptor();
  Descriptor client(socket(found->ai_family, SOCK_STREAM, 0));
  const bool connected = connect(client.get(), found->ai_addr, found->ai_addrlen) == 0;
  freeaddrinfo(found);
  return connected ? std::move(client) : Descriptor();
}

std::string read_to_end(const Descriptor& source) {
  std::string text;
  std::array<char, 65536> buffer{};
  for (ssize_t size = 0; (size = read(source.get(), buffer.data(), buffer.size())) > 0;)
    text.append(buffer.data(), static_cast<std::size_t>(size));
  return text;
}

class Host : public SandboxTest {
 protected:
  explicit Host(const SandboxOptions& options = {}) : SandboxTest(options) {
    checked(mkfifo(pipe_.c_str(), 0600), "mkfifo");
  }

  // The relay with its descriptors redirected as in a shell, where $PIPE is a pipe.
  Process redirected(const std::string& redirection, const Strings& arguments) {
    return Process(Strings{"bash", "-c", R"(exec "$@" )" + redirection, "-"} + command_line(arguments),
                   {"PIPE=" + pipe_});
  }
  Descriptor open_pipe(int flags = O_RDONLY) const {
    return Descriptor(checked(open(pipe_.c_str(), flags | O_CLOEXEC), "open"));
  }

  Monitor monitor_;

 private:
  TempDir dir_;
  std::string pipe_ = dir_.path() + "/pipe";
};

TEST_F(Host, AFullPipeOnStderrStopsNeitherDeliveryNorAStop) {
  init();
  const Descriptor unread = open_pipe(O_RDWR | O_NONBLOCK);
  while (write(unread.get(), "x", 1) == 1) {
  }
  Process relay = redirected(R"(2>"$PIPE")", {"run"});
  insert();
  EXPECT_EQ(numbers(take(1)), Numbers{1});
  EXPECT_EQ(relay.stop().status, 0);
}

TEST_F(Host, ClosedDescriptorsAreNotTakenBySockets) {
  init();
  Process relay = redirected("<&- >&- 2>&-", {"run"});
  insert();
  EXPECT_EQ(numbers(take(1)), Numbers{1});
  for (const char* descriptor : {"0", "1", "2"})
    EXPECT_EQ(std::filesystem::read_symlink("/proc/" + std::to_string(relay.pid()) + "/fd/" + descriptor), "/dev/null");
  EXPECT_EQ(relay.stop().status, 0);
  EXPECT_EQ(redirected(">&-", {"init", "--print-sql"}).wait().status, 1);
}

TEST_F(Host, AHangupIsACleanStopUnlessItIsIgnored) {
  init();
  Process& relay = start();
  insert();
  take(1);
  relay.signal(SIGHUP);
  relay.signal(SIGHUP);
  EXPECT_TRUE(exits(0, relay.wait(), {"stopping on SIGHUP", "stopped at LSN"}));

  Process detached(Strings{"nohup"} + command_line({"run"}));
  detached.wait_for_log("streaming from slot");
  detached.signal(SIGHUP);
  insert();
  EXPECT_EQ(numbers(take(1)), Numbers{2});
  EXPECT_TRUE(exits(0, detached.stop(), {"stopping on SIGTERM"}));
}

TEST_F(Host, SlowClientsDoNotFailTheProbes) {
  init();
  start(monitor_.flags());
  std::vector<Descriptor> slow;
  for (int client = 0; client < 300; ++client) {
    const int socket = slow.emplace_back(connect_to("127.0.0.1", monitor_.port)).get();
    ASSERT_EQ(send(socket, "GET /met", 8, MSG_NOSIGNAL), 8);
  }
  EXPECT_TRUE(exits(0, command({"healthcheck", "--listen", monitor_.address()})));
  monitor_.wait_for_readiness(200);
}

TEST_F(Host, APortAloneIsServedOnBothFamilies) {
  init();
  start({"--listen", ":" + std::to_string(monitor_.port)});
  Strings addresses = {"127.0.0.1"};
  if (mentions(read_file("/proc/net/if_inet6"), {" lo"})) addresses.emplace_back("::1");
  for (const std::string& address : addresses) {
    const Descriptor client = connect_to(address.c_str(), monitor_.port);
    const std::string request = "GET /healthz?from=test HTTP/1.1\r\nHost: relay\r\n\r\n";
    ASSERT_GT(send(client.get(), request.data(), request.size(), MSG_NOSIGNAL), 0) << address;
    EXPECT_TRUE(mentions(read_to_end(client), {"HTTP/1.1 200", "\r\n\r\nok\n"})) << address;
  }
}

TEST_F(Host, TheSlotNamesTheConnectionsTheMetricsAndTheLog) {
  init_for_placed_only(*this);
  Process& relay = start(monitor_.flags() + Strings{"--log-format", "json"});
  const std::string client_name = "outbox-relay/" + slot;
  EXPECT_EQ(sql.value(walsender_query("application_name")), client_name);
  wait_until("the broker lists it",
             [&] { return mentions(broker.api("GET", "vhosts/" + name + "/connections"), {client_name}); });
  EXPECT_EQ(monitor_[R"(info{table="public.outbox",plugin=")" + plugin + "\"}"], 1);
  insert(1, "paid");
  relay.wait_for_log("deferred message");
  for (const std::string& line : lines(relay.stop().err)) {
    EXPECT_EQ(json_at(line, "/slot"), slot);
    EXPECT_EQ(line.find(R"("message_id":")" + id_of(1)) == std::string::npos,
              line.find("deferred message") == std::string::npos)
        << line;
  }
}

class HostOfTheServer : public Host {
 protected:
  HostOfTheServer() : Host({.postgres = Tenancy::kPrivate}) {}
};

TEST_F(HostOfTheServer, APagerIsWaitedForButHoldsUpNoShutdown) {
  init();
  insert(30'000);
  sql("ALTER DATABASE " + name + " SET wal_sender_timeout = '1h'");  // or it would end the stream
  const Strings dry_run = {"replay", "--from-lsn", "earliest", "--dry-run", "--timeout", "1s"};
  Process patient = redirected(R"(>"$PIPE")", dry_run);
  {
    const Descriptor pager = open_pipe();
    patient.wait_for_log("% read", 2);  // by then --timeout has passed
    EXPECT_EQ(lines(read_to_end(pager)).size(), 30'000U);
    EXPECT_TRUE(exits(0, patient.wait()));
  }
  Process interrupted = redirected(R"(>"$PIPE")", dry_run);
  const Descriptor pager = open_pipe();
  interrupted.wait_for_log("% read");
  postgres.signal(SIGINT);
  wait_until("PostgreSQL has shut down", [&] { return !postgres.running(); });
  EXPECT_TRUE(exits(1, interrupted.wait(), {"resume with"}));
}

TEST_F(HostOfTheServer, AnInitThatIsEndedWhileItWaitsLeavesNoSlot) {
  Sql other(postgres.url());
  other("BEGIN; SELECT pg_current_xact_id()");
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGKILL}) {
    Process& waiting = spawn({"init"});
    waiting.wait_for_log("slot creation is waiting");
    sql.wait_until("EXISTS (SELECT FROM pg_replication_slots)");  // the warning comes between two attempts
    waiting.signal(signal);
    if (signal == SIGKILL) {
      sql.wait_until("NOT EXISTS (SELECT FROM pg_replication_slots)");
    } else {
      EXPECT_TRUE(exits(1, waiting.wait(), {"made no slot"}));
    }
    EXPECT_EQ(slots(), Strings{});
  }
  other("COMMIT");
  init();
  insert();
  EXPECT_EQ(numbers(drain()), Numbers{1});
}

}  // namespace
}  // namespace outbox::test
