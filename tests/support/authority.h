#pragma once

#include <string>

#include "tests/support/system.h"

namespace outbox::test {

// The paths of two PEM files.
struct Identity {
  std::string certificate;
  std::string key;
};

// A throw-away certificate authority, made with the openssl command. Its files last as long as it does.
class Authority {
 public:
  Authority();

  const std::string& certificate() const { return own_.certificate; }
  // `alternative_name` is as openssl spells it: "DNS:localhost" or "IP:127.0.0.1".
  Identity issue(const std::string& common_name, const std::string& alternative_name = "DNS:client.invalid") const;

 private:
  TempDir dir_;
  Identity own_;
};

}  // namespace outbox::test
