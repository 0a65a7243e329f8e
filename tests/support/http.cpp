#include "tests/support/http.h"

#include <httplib.h>

#include "tests/support/wait.h"

namespace outbox::test {

HttpResponse http(int port, const std::string& method, const std::string& path, const std::string& json,
                  const std::string& login) {
  httplib::Client client("127.0.0.1", port);
  client.set_read_timeout(kPatience);
  client.set_tcp_nodelay(true);
  if (const auto colon = login.find(':'); colon != std::string::npos) {
    client.set_basic_auth(login.substr(0, colon), login.substr(colon + 1));
  }
  httplib::Request request;
  request.method = method;
  request.path = path;
  request.body = json;
  request.set_header("Content-Type", "application/json");
  const httplib::Result result = client.send(request);
  if (!result) throw std::runtime_error(method + " " + path + ": " + httplib::to_string(result.error()));
  return {result->status, result->body};
}

}  // namespace outbox::test
