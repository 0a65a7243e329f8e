#pragma once

#include <string>

namespace outbox::test {

struct HttpResponse {
  int status;
  std::string body;
};

// One request to a loopback port. `login` is "USER:PASSWORD" or empty. Throws if there is no response.
HttpResponse http(int port, const std::string& method, const std::string& path, const std::string& json = "",
                  const std::string& login = "");

}  // namespace outbox::test
