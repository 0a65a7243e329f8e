#include "tests/support/cluster.h"

#include <algorithm>

#include "tests/support/json.h"

namespace outbox::test {

Cluster::Cluster(Sandbox& sandbox, std::size_t size) : sandbox_(sandbox) {
  while (this->size() < size) joined_.emplace_back(Tenancy::kPrivate, &sandbox.broker);
}

void Cluster::use_quorum_queue() {
  const std::string path = "queues/" + sandbox_.name + "/" + Sandbox::kQueue;
  sandbox_.broker.api("DELETE", path);
  sandbox_.declare_queue(Sandbox::kQueue, "#", R"({"x-queue-type": "quorum"})");
  wait_until("the queue has a member on every node", [&] {
    const std::string queue = sandbox_.broker.api("GET", path);
    if (queue.find("\"online\"") == std::string::npos) return false;
    return static_cast<std::size_t>(std::ranges::count(json_at(queue, "/online"), '@')) == size();
  });
}

}  // namespace outbox::test
