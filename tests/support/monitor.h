#pragma once

#include <map>
#include <string>

#include "tests/support/http.h"
#include "tests/support/process.h"

namespace outbox::test {

// A loopback port that nothing uses and that no other test or server was given.
int free_port();

// A line of /metrics without the labels slot, database and database_host, which every metric has.
std::string without_place(std::string line);

// The listener of one relay, as Prometheus and a kubelet see it. Metrics are named without "outbox_relay_".
class Monitor {
 public:
  // Values by name and labels, as in `state{state="failed"}`.
  using Samples = std::map<std::string, double>;

  std::string address() const { return "127.0.0.1:" + std::to_string(port); }
  // What `run` needs to serve it, with fresh figures for the slot.
  Strings flags() const { return {"--listen", address(), "--check-interval", "100ms"}; }

  HttpResponse get(const std::string& path) const { return http(port, "GET", path); }
  Samples samples() const;
  // Throws if there is no such sample.
  double operator[](const std::string& sample) const { return samples().at(sample); }

  // These wait for a sample that may not exist yet.
  void wait_for(const std::string& sample, double value) const;
  void wait_for_more_than(const std::string& sample, double value) const;
  void wait_for_less_than(const std::string& sample, double value) const;
  // Throws if another state is set as well.
  void wait_for_state(const std::string& state) const;
  // Waits until /readyz gives that status and a body that contains `reason`.
  void wait_for_readiness(int status, const std::string& reason = "") const;

  const int port = free_port();

 private:
  Samples wait_for_sample(const std::string& sample, const std::string& what,
                          const std::function<bool(double)>& holds) const;
};

}  // namespace outbox::test
