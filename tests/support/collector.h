#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "tests/support/parking.h"

namespace httplib {
class Server;
}

namespace outbox::test {

inline const std::string kTraceId = "4bf92f3577b34da6a3ce929d0e0e4736";
inline const std::string kParentId = "00f067aa0ba902b7";
inline const std::string kSampled = "00-" + kTraceId + "-" + kParentId + "-01";
inline const std::string kTraceState = "shop=7,other=a:b";

// The columns of an event with that traceparent and kTraceState.
Columns traced(const std::string& traceparent = kSampled);
// The string attributes of a span or a resource in OTLP/JSON.
std::map<std::string, std::string> attributes(const std::string& json);
// The environment of a relay that exports to a loopback port without delay.
Strings exporting_to(int port);

// Stands in for an OpenTelemetry collector on a loopback port, and keeps what it is sent.
class Collector {
 public:
  struct Request {
    std::string path;
    std::map<std::string, std::string> headers;
    std::string body;
  };

  Collector();
  ~Collector();

  int port() const { return port_; }
  void answer_with(int status, const std::string& body = "{}");

  std::vector<Request> requests() const;
  // Each span as JSON, in the order of arrival.
  Strings spans() const;
  Strings wait_for_spans(std::size_t count) const;

 private:
  std::unique_ptr<httplib::Server> server_;
  int port_;
  mutable std::mutex mutex_;  // guards the next three
  int status_ = 200;
  std::string answer_ = "{}";
  std::vector<Request> requests_;
  std::jthread thread_;
};

}  // namespace outbox::test
