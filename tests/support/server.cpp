#include "tests/support/server.h"

#include <csignal>
#include <iostream>

#include "tests/support/http.h"
#include "tests/support/json.h"
#include "tests/support/sql.h"

namespace outbox::test {
namespace {

// Beside other tests, a broker can take over ten times as long to start as it does on an idle machine.
constexpr Duration kStartPatience = 5 * kPatience;

std::string authority(const Route& route, const std::string& admin, int port) {
  return (route.login.empty() ? admin : route.login) +
         "@127.0.0.1:" + std::to_string(route.port != 0 ? route.port : port);
}

}  // namespace

Server::Server(std::string kind, Tenancy tenancy, int stop_signal, int quit_signal, const Server* first)
    : kind_(std::move(kind)), tenancy_(tenancy), stop_signal_(stop_signal), quit_signal_(quit_signal) {
  const std::string shared = env_or("OUTBOX_TEST_SERVERS", "");
  dir_ = (tenancy == Tenancy::kShared && !shared.empty() ? shared : owned_dir_.emplace().path()) + "/" + kind_;
  command_ = {OUTBOX_SOURCE_DIR "/scripts/server", kind_, dir_};
  if (first) command_.push_back(first->dir_);
}

Server::~Server() {
  if (!process_) return;
  try {
    process_->signal_with_children(SIGCONT);
    process_->signal(quit_signal_);
    process_->wait();
  } catch (const std::exception& error) {
    std::cerr << "stopping " << kind_ << ": " << error.what() << '\n';
  }
}

void Server::start_if_owned() {
  if (owned_dir_) start();
}

bool Server::ready() const {
  try {
    probe();
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

void Server::start() {
  if (!owned_dir_ || (process_ && process_->running())) throw std::logic_error(kind_ + " is running already");
  process_.emplace(command_);
  const auto has_started = [this] {
    if (!process_->running()) throw std::runtime_error(kind_ + " did not start");
    return ready();
  };
  try {
    wait_until(kind_ + " is ready", has_started, kStartPatience);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(std::string(error.what()) + ":\n" + process_->report());
  }
}

void Server::stop() {
  process().signal(stop_signal_);
  process().wait();
}

void Server::kill() {
  process().signal_with_children(SIGKILL);
  process().wait();
}

void Server::freeze() { process().signal_with_children(SIGSTOP); }

void Server::thaw() { process().signal_with_children(SIGCONT); }

std::string Server::fact(const std::string& name) const {
  const std::string line = read_file(dir_ + "/" + name);
  if (!line.ends_with('\n')) throw std::runtime_error("no " + name + " in " + dir_);
  return line.substr(0, line.size() - 1);
}

Process& Server::process() {
  if (tenancy_ != Tenancy::kPrivate) throw std::logic_error("only a private " + kind_ + " may be disrupted");
  return *process_;
}

Postgres::Postgres(Tenancy tenancy, const Postgres* primary) : Server("postgres", tenancy, SIGINT, SIGQUIT, primary) {
  start_if_owned();
}

std::string Postgres::url(const std::string& database, const Route& route) const {
  return "postgresql://" + authority(route, admin(), port()) + "/" + database;
}

std::string Postgres::program(const std::string& name) {
  const Outcome folder = Process({OUTBOX_SOURCE_DIR "/scripts/postgres-bin"}).wait();
  if (folder.status != 0) throw std::runtime_error(folder.err);
  return lines(folder.out).at(0) + "/" + name;
}

void Postgres::probe() const { Sql{url()}("SELECT 1"); }

Broker::Broker(Tenancy tenancy, const Broker* first) : Server("rabbitmq", tenancy, SIGTERM, SIGKILL, first) {
  start_if_owned();
}

std::string Broker::url(const std::string& vhost, const Route& route) const {
  return "amqp://" + authority(route, admin(), port()) + "/" + vhost;
}

std::string Broker::stream_url(const std::string& vhost, const Route& route) const {
  return "rabbitmq-stream://" + authority(route, admin(), stream_port()) + "/" + vhost;
}

std::pair<int, int> Broker::version() const {
  const std::string text = json_at(api("GET", "overview"), "/rabbitmq_version");
  return {std::stoi(text), std::stoi(text.substr(text.find('.') + 1))};
}

std::string Broker::api(const std::string& method, const std::string& path, const std::string& json) const {
  const HttpResponse response = http(std::stoi(fact("http_port")), method, "/api/" + path, json, admin());
  if (response.status / 100 != 2) {
    throw std::runtime_error(method + " " + path + ": " + std::to_string(response.status) + " " + response.body);
  }
  return response.body;
}

// The AMQP listener is the last thing that a broker starts.
void Broker::probe() const { api("GET", "health/checks/protocol-listener/amqp"); }

}  // namespace outbox::test
