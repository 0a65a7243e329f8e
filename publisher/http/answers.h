#pragma once

#include <string>

#include "base/error.h"
#include "base/http_client.h"

namespace outbox {

/// What the end of a request means.
enum class Answer {
  accepted,
  // These may pass.
  unreachable,   ///< The endpoint was not reached.
  overloaded,    ///< It, or a gateway before it, takes nothing now.
  failed,        ///< It failed or fell silent. That is usually its own trouble, but one event may cause it.
  unauthorized,  ///< It wants other credentials, which their files may hold at any moment.
  // Waiting does not mend these.
  bad_request,  ///< An event of the request is to blame, or their number.
  refused,      ///< Only other events can show whether it refuses all, or these for their content, tenant or id.
  redirected,   ///< It may have acted all the same, so no other event is sent to find out more.
};

[[nodiscard]] constexpr bool is_lasting(Answer answer) { return answer >= Answer::bad_request; }

/// How much of a request's URL and headers comes from its events.
enum class RowsShare {
  none,
  attributes,  ///< The headers that describe an event.
  templates,   ///< Perhaps also where the request goes, and for whom.
};

[[nodiscard]] Answer answer_of(const HttpResponse& response, RowsShare share = RowsShare::none);

/// Whether a receiver can mean by this status that it has the event.
[[nodiscard]] bool can_mean_delivered(int status);

/// The endpoint, and the proxy if the response came through one.
[[nodiscard]] std::string describe_way(const HttpResponse& response, const HttpOrigin& endpoint);

/// The cause and the remedy, for any answer but accepted. An endpoint may repeat the request's secrets or payload in
/// its own words, so nothing that it said is in here but the status.
[[nodiscard]] Error explain(const HttpResponse& response, const HttpOrigin& endpoint);

}  // namespace outbox
