#pragma once

#include <atomic>
#include <cstddef>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "tests/support/system.h"
#include "tests/support/wait.h"

namespace outbox::test {

// Forwards TCP connections from a free loopback port to another loopback port, with faults. Safe for any thread.
class Proxy {
 public:
  explicit Proxy(int target_port) : Proxy(std::vector{target_port}) {}
  // As a load balancer, it gives each connection to the next of these.
  explicit Proxy(std::vector<int> target_ports);
  ~Proxy();

  int port() const { return port_; }

  // While frozen, connections stay open but nothing is passed on, not even a close.
  void freeze();
  void thaw();
  // Closes the current connections, and loses the bytes that they hold.
  void cut();
  // Makes the current connections half-open for good: both ends stay open and hear nothing. New ones work.
  // A `client_port` selects the one that the server sees coming from that port.
  void strand(int client_port = 0);
  // What they have read meanwhile is passed on after all.
  void release_stranded();
  // While refusing, new connections are closed at once.
  void refuse(bool refusing) { refusing_ = refusing; }
  // Both apply to each direction of each connection. Zero turns them off.
  void delay(Duration one_way) { delay_ = one_way; }
  void limit_bandwidth(std::size_t bytes_per_second) { bytes_per_second_ = bytes_per_second; }

  // For PostgreSQL without TLS: announces a negative process id in place of the server's, as Neon's proxy can.
  void disguise_process_ids() { disguising_ = true; }

  // Connections attempted, including refused ones.
  std::size_t connections() const { return connections_; }
  // Bytes read from clients, whether or not they have been passed on.
  std::size_t bytes_from_clients() const { return bytes_from_clients_; }

 private:
  struct Flow;
  struct Link;

  void wait_for_traffic();
  void accept_client();
  std::size_t receive(Flow& flow) const;

  std::vector<int> target_ports_;
  Descriptor listener_;
  int port_;
  std::atomic<bool> refusing_ = false;
  std::atomic<bool> disguising_ = false;
  std::atomic<Duration> delay_ = Duration::zero();
  std::atomic<std::size_t> bytes_per_second_ = 0;
  std::atomic<std::size_t> connections_ = 0;
  std::atomic<std::size_t> bytes_from_clients_ = 0;
  std::mutex mutex_;  // guards the next two
  bool frozen_ = false;
  std::list<Link> links_;
  std::jthread thread_;
};

}  // namespace outbox::test
