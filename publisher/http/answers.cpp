#include "publisher/http/answers.h"

#include <fmt/core.h>

namespace outbox {
namespace {

const char* remedy_for(int status) {
  if (status / 100 == 3) return "redirects are not followed, so give --http-url the final address";
  switch (status) {
    case 400:
    case 422: return "the endpoint's log may say why, and `tail` or a dry run shows what is sent";
    case 401: return "check the key or token in --http-header-file";
    case 403: return "check the key or token in --http-header-file, what it may do, and the endpoint's quota";
    case 404:
    case 405:
    case 410: return "check the path in --http-url, and that the topic or webhook exists";
    case 407: return "check the login in the variable https_proxy or http_proxy";
    case 413: return "raise the endpoint's limit, and set --http-max-request-size to it";
    case 415: return "choose a --format and an --http-batch that the endpoint takes";
    case 431: return "raise the endpoint's limit for headers, or use --format cloudevents, which has them in the body";
    case 429: return "it may pass, or else raise the endpoint's rate limit";
    default:
      return status >= 500 || status == 408 ? "it may pass, or else see the endpoint's log" : "see the endpoint's log";
  }
}

}  // namespace

Answer answer_of(const HttpResponse& response) {
  const int status = response.status;
  if (response.reach != HttpResponse::Reach::connected) return Answer::unreachable;
  if (status / 100 == 2) return Answer::accepted;
  if (status == 408 || status == 429 || status == 503) return Answer::overloaded;
  if (status == 0 || status / 100 == 5) return Answer::failed;
  if (status == 400 || status == 413 || status == 422) return Answer::bad_request;
  return status == 403 ? Answer::forbidden : Answer::not_set_up;
}

Error explain(const HttpResponse& response, const HttpOrigin& endpoint) {
  const auto name = "the endpoint at " + endpoint.str();
  if (response.reach == HttpResponse::Reach::untrusted) {
    return {Fault::login, fmt::format("TLS with {} failed: {}", name, response.failure),
            "check --http-ca, and --http-cert and --http-key if it asks for a client certificate"};
  }
  if (response.reach == HttpResponse::Reach::unreachable)
    return {Fault::temporary, fmt::format("cannot reach {}: {}", name, response.failure),
            endpoint.tls ? "check --http-url, that its port serves TLS, and the network"
                         : "check --http-url and the network"};
  if (response.status == 0) {
    return {Fault::temporary, fmt::format("{} gave no answer: {}", name, response.failure),
            "it may pass; a request may take as long as --confirm-timeout"};
  }
  const auto answer = answer_of(response);
  return {answer == Answer::failed || answer == Answer::overloaded ? Fault::temporary : Fault::config,
          fmt::format("{} answered with status {}{}", name, response.status,
                      response.retry_after > 0s ? ", and asks for a pause of " + describe(response.retry_after) : ""),
          remedy_for(response.status)};
}

}  // namespace outbox
