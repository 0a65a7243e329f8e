// The services of examples/, and the means to stop one at an exact point.
#pragma once

#include <cstddef>
#include <list>
#include <string>

#include "tests/support/sandbox.h"

namespace outbox::test {

// Points in a service's transaction. The values are keys of advisory locks.
enum class Gate {
  kAfterClaim = 1,
  kCommitOfClaim,  // the server has the COMMIT, and finishes it even if the service dies
  kAfterEmit,
};

// One service with its database and relay. Methods throw when a step fails or times out.
class ShopService {
 public:
  // Installs its tables and runs `init`. `arguments` follow the two URLs of `serve`.
  ShopService(Sandbox& sandbox, std::string name, const Strings& init_flags, const Strings& arguments = {});

  std::string program() const;
  // Starts one more instance.
  void start() { instances_.emplace_back(command_); }
  void start_relay() { relay_ = &box.start(); }
  Process& relay() { return *relay_; }
  // The newest instance.
  Process& instance() { return instances_.back(); }
  // Over all instances, dead ones included.
  std::size_t count_logged(const std::string& text) const;
  std::string transcript();

  // A transaction that reaches a closed gate waits there.
  void close(Gate gate);
  void open(Gate gate);
  // Waits until a session of its database is blocked with that wait_event: "advisory" at a gate.
  void wait_until_blocked(const std::string& wait_event = "advisory");

  Sandbox& box;

 private:
  std::string name_;
  Strings command_;
  std::list<Process> instances_;
  Process* relay_ = nullptr;
};

}  // namespace outbox::test
