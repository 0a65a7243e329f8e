#pragma once

#include "tests/helm/api_server.h"

namespace outbox::test {

// Does a kubelet's part for the relay's container in a pod: it runs the binary under test with the container's
// arguments, variables and files. The files are under a folder of its own, and the port is a free one on loopback.
class Container {
 public:
  // `objects` is the path of the pod's namespace.
  Container(const ApiServer& api, std::string objects, Json pod_spec);

  // Brings the files up to date with the ConfigMaps and Secrets.
  void refresh_files() const;
  // The status with which the container's probe of that name is answered.
  int probe(const std::string& name) const;

  Process& process() { return *process_; }
  const Monitor monitor;

 private:
  std::optional<std::string> read_key(const std::string& kind, const Json& source, const std::string& key) const;
  Strings variables() const;

  const ApiServer& api_;
  std::string objects_;
  Json pod_;
  Json spec_;
  TempDir root_;
  std::optional<Process> process_;
};

}  // namespace outbox::test
