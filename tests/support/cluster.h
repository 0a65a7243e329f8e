#pragma once

#include <cstddef>
#include <deque>
#include <string>

#include "tests/support/sandbox.h"

namespace outbox::test {

// A sandbox's private broker as node 0, and the nodes that have joined it.
class Cluster {
 public:
  Cluster(Sandbox& sandbox, std::size_t size);

  std::size_t size() const { return joined_.size() + 1; }
  Broker& node(std::size_t index) { return index == 0 ? sandbox_.broker : joined_.at(index - 1); }
  // Replaces the queue that Sandbox::init() made with a quorum queue that has a member on every node.
  void use_quorum_queue();

 private:
  Sandbox& sandbox_;
  std::deque<Broker> joined_;
};

}  // namespace outbox::test
