#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "tests/support/monitor.h"
#include "tests/support/process.h"

namespace outbox::test {

using Json = nlohmann::json;

// etcd and kube-apiserver on loopback. It has no controllers and no nodes, so nothing that is stored there runs.
class ApiServer {
 public:
  ApiServer();

  // Throws unless the answer is a success.
  Json request(const std::string& method, const std::string& path, const Json& body = {}) const;
  // Nothing if there is no such object.
  std::optional<Json> find(const std::string& path) const;
  // Helm's command line for this server.
  Strings helm(const Strings& arguments) const;

 private:
  Outcome curl(const std::string& method, const std::string& path, const Json& body) const;
  std::string url() const { return "https://127.0.0.1:" + std::to_string(port_); }

  TempDir dir_;
  const std::string token_ = unique_name();
  const int port_ = free_port();
  std::optional<Process> etcd_;
  std::optional<Process> server_;
};

}  // namespace outbox::test
