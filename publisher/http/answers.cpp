#include "publisher/http/answers.h"

#include <fmt/core.h>

namespace outbox {
namespace {

/// What nginx and CloudFront have in place of 431.
constexpr int kHeaderTooLarge = 494;

bool is_overload(int status) {
  return status == 408 || status == 421 || status == 425 || status == 429 || status == 503;
}

bool is_about_head(int status) { return status == 414 || status == 431 || status == kHeaderTooLarge; }

bool says_moved(int status) { return status == 301 || status == 307 || status == 308; }

std::string remedy_for(int status) {
  if (says_moved(status)) return "redirects are not followed, so give --http-url the final address";
  switch (status) {
    case 400:
    case 422: return "the endpoint's log may say why, and `tail` or a dry run shows what is sent";
    case 401: return "check the key or token in --http-header-file or --http-header";
    case 403:
      return "check the key or token in --http-header-file or --http-header, what it may do, and the endpoint's quota";
    case 404:
    case 405:
    case 410: return "check the path in --http-url, and that the topic or webhook exists";
    case 407: return "check the login in the proxy's variable";
    case 413: return "raise the endpoint's limit, and set --http-max-request-size to it";
    case 414: return "raise the endpoint's limit for URLs, or shorten --http-url";
    case 415: return "choose a --format and an --http-batch that the endpoint takes";
    case 429: return "it may pass, or else raise the endpoint's rate limit";
    case 431:
    case kHeaderTooLarge:
      return "raise the endpoint's limit for headers, or move the event's headers into the body with --format "
             "cloudevents";
    default:
      if (!is_lasting(answer_of({.status = status}))) return "it may pass, or else see the endpoint's log";
      if (!can_mean_delivered(status)) return "see the endpoint's log";
      return fmt::format("if that means that it has the event, give --http-accept {}, or else {}", status,
                         status / 100 == 3 ? "give --http-url the final address" : "see the endpoint's log");
  }
}

Error explain_unreachable(const HttpResponse& response, const HttpOrigin& endpoint) {
  const auto way = describe_way(response, endpoint);
  if (const int status = response.tunnel_refusal; status != 0) {
    return {Fault::temporary, fmt::format("cannot reach {}: the proxy answered with status {}", way, status),
            status == 407 ? remedy_for(status) : "see the proxy's log, or name the host in no_proxy"};
  }
  return {Fault::temporary, fmt::format("cannot reach {}: {}", way, response.failure),
          fmt::format("check --http-url, {}and the {}", endpoint.tls ? "that its port serves TLS, " : "",
                      response.proxy.empty() ? "network" : "proxy")};
}

}  // namespace

Answer answer_of(const HttpResponse& response, RowsShare share) {
  const int status = response.status;
  if (response.reach != HttpResponse::Reach::connected) return Answer::unreachable;
  if (status / 100 == 2) return Answer::accepted;
  if (share == RowsShare::templates && (status == 401 || says_moved(status))) return Answer::refused;
  if (status / 100 == 3) return Answer::redirected;
  if (is_overload(status)) return Answer::overloaded;
  if (status / 100 != 4) return Answer::failed;
  if (status == 401 || status == 407) return Answer::unauthorized;
  const bool is_bad =
      status == 400 || status == 413 || status == 422 || (share != RowsShare::none && is_about_head(status));
  return is_bad ? Answer::bad_request : Answer::refused;
}

// The others come in an outage, or say that the request was not even read. Every event would be lost to them.
bool can_mean_delivered(int status) {
  const bool is_about_form = status == 405 || status == 411 || status == 413 || status == 415 || is_about_head(status);
  const auto answer = answer_of({.status = status});
  return answer == Answer::accepted || (is_lasting(answer) && !says_moved(status) && !is_about_form);
}

std::string describe_way(const HttpResponse& response, const HttpOrigin& endpoint) {
  return fmt::format("the endpoint at {}{}", endpoint.str(),
                     response.proxy.empty() ? "" : " through the proxy " + response.proxy);
}

Error explain(const HttpResponse& response, const HttpOrigin& endpoint) {
  const auto way = describe_way(response, endpoint);
  if (response.reach == HttpResponse::Reach::untrusted) {
    return {Fault::login, fmt::format("TLS with {} failed: {}", way, response.failure),
            "check --http-ca, and --http-cert and --http-key if it asks for a client certificate"};
  }
  if (response.reach == HttpResponse::Reach::unreachable) return explain_unreachable(response, endpoint);
  if (response.status == 0) {
    return {Fault::temporary, fmt::format("{} gave no answer: {}", way, response.failure),
            "it may pass; a request may take as long as --confirm-timeout"};
  }
  const auto answer = answer_of(response);
  return {answer == Answer::failed || answer == Answer::overloaded ? Fault::temporary : Fault::config,
          fmt::format("{} answered with status {}{}", way, response.status,
                      response.retry_after > 0s ? ", and asks for a pause of " + describe(response.retry_after) : ""),
          remedy_for(response.status)};
}

}  // namespace outbox
