#include "publisher/http/endpoint.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "publisher/http/answers.h"
#include "publisher/http/credentials.h"
#include "publisher/http/endpoint_sink.h"

namespace outbox {
namespace {

class Endpoint final : public Destination {
 public:
  explicit Endpoint(EndpointConfig config) : config_(std::move(config)) {}

  [[nodiscard]] std::unique_ptr<Sink> open_sink() const override { return make_endpoint_sink(config_); }

  void declare(const Report& report) const override {
    report(fmt::format("the endpoint at {} needs no set-up; `check` tests it", config_.origin.str()));
  }

  void check(Findings& findings) const override {
    HttpClient client{config_.client()};
    const bool is_reached = examine(findings, "http", [&] {
      const auto response = client.perform({.url = config_.url, .method = nullptr});
      if (response.reach != HttpResponse::Reach::connected) throw explain(response, config_.origin);
      // Without TLS there is no tunnel, and the proxy connects only for a request.
      if (!response.proxy.empty() && !config_.origin.tls) return "connected to the proxy " + response.proxy;
      return fmt::format("connected to {}{}", describe_way(response, config_.origin),
                         config_.origin.tls ? ", and verified its certificate" : "");
    });
    examine(findings, "http_credentials", [&] {
      const auto credentials = Credentials::read(config_);
      if (!is_reached) return std::string{"their files can be read; they are tried only once the endpoint is reached"};
      if (!has_request_without_event())
        return std::string{"their files can be read; only an event can prove them, since it fills in the request"};
      return takes_batches() ? try_empty_batch(client, credentials) : ask_for_options(client, credentials);
    });
  }

  [[nodiscard]] Rehearsal rehearse(const Message& message) override {
    auto event = encode_event(0, message, config_);
    event.request = {};  // it may hold secrets
    auto request = make_request({&event, 1}, config_);
    Rehearsal rehearsal{.fields = {{"message_id", {message.id}}}, .body = std::move(request.body)};
    if (!message.type.empty()) rehearsal.fields.push_back({"type", {message.type}});
    for (auto& [name, value] : request.headers) rehearsal.headers.push_back({std::move(name), {std::move(value)}});
    return rehearsal;
  }

  [[nodiscard]] SpanTarget span_target(const Message& /*message*/) const override {
    return {config_.origin.host, {{"messaging.system", "http"}, {"messaging.destination.name", config_.origin.str()}}};
  }

 private:
  /// Headers that are templates are left out of it, which will not do for the one with the credentials.
  [[nodiscard]] bool has_request_without_event() const {
    return !config_.has_url_template && std::ranges::none_of(config_.header_templates, [](const auto& header) {
      return lowercase(header.first) == "authorization";
    });
  }

  /// Any other receiver might take an empty array for an event.
  [[nodiscard]] bool takes_batches() const {
    return config_.batch > 1 || config_.origin.host.ends_with(".eventgrid.azure.net") ||
           config_.url.find("/api/events?api-version=") != std::string::npos ||
           config_.url.find(":publish?api-version=") != std::string::npos;
  }

  [[nodiscard]] std::string try_empty_batch(HttpClient& client, const Credentials& credentials) const {
    HttpRequest request{
        config_.url, "POST", {{"Content-Type", "application/cloudevents-batch+json; charset=utf-8"}}, "[]"};
    credentials.add_to(request, {}, wall_clock());
    const auto response = client.perform(std::move(request));
    const auto answer = answer_of(response);
    if (answer == Answer::accepted) return "the endpoint accepted an empty batch";
    if (answer != Answer::bad_request && !config_.accepted_statuses.contains(response.status))
      throw explain(response, config_.origin);
    return fmt::format("not refused, but not proven either: an empty batch got status {}", response.status);
  }

  // Many servers refuse the method itself, or a request that is not signed, in any way they like. So few count.
  [[nodiscard]] std::string ask_for_options(HttpClient& client, const Credentials& credentials) const {
    HttpRequest request{config_.url, "OPTIONS"};
    credentials.add_to(request, {}, wall_clock());
    const auto response = client.perform(std::move(request));
    const int status = response.status;
    const auto answer = answer_of(response);
    const bool is_misdirected = answer == Answer::redirected && !config_.accepted_statuses.contains(status);
    const bool stops_at_proxy = !response.proxy.empty() && !config_.origin.tls && status >= 502 && status <= 504;
    if (status == 0 || answer == Answer::unauthorized || is_misdirected || stops_at_proxy)
      throw explain(response, config_.origin);
    return fmt::format("only an event can prove them; OPTIONS got status {}", status);
  }

  EndpointConfig config_;
};

}  // namespace

std::unique_ptr<Destination> make_endpoint(EndpointConfig config) {
  return std::make_unique<Endpoint>(std::move(config));
}

}  // namespace outbox
