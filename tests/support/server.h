#pragma once

#include <optional>
#include <string>

#include "tests/support/process.h"
#include "tests/support/system.h"

namespace outbox::test {

enum class Tenancy {
  kShared,   // the server of scripts/with-servers; without that script, one for this object alone
  kPrivate,  // a server that may be disrupted or reconfigured
};

// A throw-away server run by scripts/server. It is ready once constructed, and keeps its ports and data on restart.
class Server {
 public:
  Server(const Server&) = delete;
  virtual ~Server();

  int port() const { return std::stoi(fact("port")); }

  // The folder that scripts/server keeps it in.
  const std::string& dir() const { return dir_; }
  // Whether it serves a new client now.
  bool ready() const;

  // For private servers only. Each returns when it has taken effect.
  void start();
  void stop();
  void kill();
  void freeze();
  void thaw();
  // These only send a signal to its main process, and tell whether that has ended.
  void signal(int number) { process().signal(number); }
  bool running() { return process().running(); }

 protected:
  // `stop_signal` asks for an orderly shutdown, and `quit_signal` for the quickest end that leaves nothing behind.
  Server(std::string kind, Tenancy tenancy, int stop_signal, int quit_signal, const Server* first);

  // For the constructors of subclasses, since start() calls probe().
  void start_if_owned();
  // A value that scripts/server saved in the server's folder. Throws if there is none yet.
  std::string fact(const std::string& name) const;
  // "admin:PASSWORD"
  std::string admin() const { return "admin:" + fact("password"); }

 private:
  // Throws while the server is not ready.
  virtual void probe() const = 0;
  Process& process();

  std::string kind_;
  Tenancy tenancy_;
  int stop_signal_;
  int quit_signal_;
  std::optional<TempDir> owned_dir_;
  std::string dir_;
  Strings command_;
  std::optional<Process> process_;
};

// How to reach a server other than directly and as its administrator.
struct Route {
  std::string login;  // "USER:PASSWORD"
  int port = 0;       // of a proxy
};

class Postgres final : public Server {
 public:
  // With a `primary`, it is a streaming standby of that server, on the physical slot "standby".
  explicit Postgres(Tenancy tenancy, const Postgres* primary = nullptr);

  std::string url(const std::string& database = "postgres", const Route& route = {}) const;
  // The path of a client program of the same version, such as psql.
  static std::string program(const std::string& name);

 private:
  void probe() const override;
};

class Broker final : public Server {
 public:
  // With a `first`, it joins that broker in a cluster.
  explicit Broker(Tenancy tenancy, const Broker* first = nullptr);

  std::string url(const std::string& vhost, const Route& route = {}) const;
  int stream_port() const { return std::stoi(fact("stream_port")); }
  std::string stream_url(const std::string& vhost, const Route& route = {}) const;
  // Such as {3, 10}.
  std::pair<int, int> version() const;
  // Calls the management API at /api/`path`. Returns the response's body, or throws if the call failed.
  std::string api(const std::string& method, const std::string& path, const std::string& json = "") const;

 private:
  void probe() const override;
};

}  // namespace outbox::test
