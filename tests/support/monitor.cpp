#include "tests/support/monitor.h"

namespace outbox::test {

int free_port() {
  Process chooser({OUTBOX_SOURCE_DIR "/scripts/free-port"});
  if (chooser.wait().status != 0) throw std::runtime_error(chooser.report());
  return std::stoi(chooser.out());
}

std::string without_place(std::string line) {
  const std::string last_label = R"(,database_host=")";
  const auto host = line.find(last_label);
  if (host == std::string::npos) return line;
  const auto start = line.find('{');
  const auto end = line.find('"', host + last_label.size()) + 1;
  return line[end] == '}' ? line.erase(start, end + 1 - start) : line.erase(start + 1, end - start);
}

Monitor::Samples Monitor::samples() const {
  const std::string prefix = "outbox_relay_";
  Samples result;
  for (const std::string& line : lines(get("/metrics").body)) {
    if (line.starts_with('#')) continue;
    if (!line.starts_with(prefix)) throw std::runtime_error("a metric without the prefix: " + line);
    const std::string sample = without_place(line);
    const auto space = sample.rfind(' ');
    result[sample.substr(prefix.size(), space - prefix.size())] = std::stod(sample.substr(space + 1));
  }
  return result;
}

Monitor::Samples Monitor::wait_for_sample(const std::string& sample, const std::string& what,
                                          const std::function<bool(double)>& holds) const {
  Samples latest;
  wait_until(sample + " is " + what, [&] {
    latest = samples();
    return latest.contains(sample) && holds(latest.at(sample));
  });
  return latest;
}

void Monitor::wait_for(const std::string& sample, double value) const {
  wait_for_sample(sample, std::to_string(value), [&](double now) { return now == value; });
}

void Monitor::wait_for_more_than(const std::string& sample, double value) const {
  wait_for_sample(sample, "over " + std::to_string(value), [&](double now) { return now > value; });
}

void Monitor::wait_for_less_than(const std::string& sample, double value) const {
  wait_for_sample(sample, "under " + std::to_string(value), [&](double now) { return now < value; });
}

void Monitor::wait_for_state(const std::string& state) const {
  const std::string wanted = "state{state=\"" + state + "\"}";
  for (const auto& [sample, value] : wait_for_sample(wanted, "set", [](double now) { return now == 1; })) {
    if (sample.starts_with("state{") && sample != wanted && value != 0)
      throw std::runtime_error(sample + " is set too");
  }
}

void Monitor::wait_for_readiness(int status, const std::string& reason) const {
  wait_until("/readyz says " + std::to_string(status) + " " + reason, [&] {
    const HttpResponse response = get("/readyz");
    return response.status == status && response.body.find(reason) != std::string::npos;
  });
}

}  // namespace outbox::test
