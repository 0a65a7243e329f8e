#pragma once

#include <string>

#include "base/error.h"
#include "base/http_client.h"

namespace outbox {

/// What the end of a request means.
enum class Answer {
  accepted,
  unreachable,  ///< The endpoint was not reached.
  overloaded,   ///< It, or a gateway before it, takes nothing now.
  failed,       ///< It failed or fell silent. That is usually its own trouble, but one event may cause it.
  bad_request,  ///< An event of the request is to blame.
  forbidden,    ///< The credentials are to blame or, at an Event Grid namespace, the size of the request.
  not_set_up,   ///< The URL or the credentials are to blame.
};

[[nodiscard]] Answer answer_of(const HttpResponse& response);

/// The cause and the remedy, for any answer but accepted. An endpoint may repeat the request's secrets or payload in
/// its own words, so nothing that it said is in here but the status.
[[nodiscard]] Error explain(const HttpResponse& response, const HttpOrigin& endpoint);

}  // namespace outbox
