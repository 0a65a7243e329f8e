#include "publisher/stream/link.h"

#include "base/text.h"
#include "publisher/stream/cluster.h"

namespace outbox::stream {

void Link::connect(const BrokerSupervisor::Order& order) {
  first_address_ = order.first_address;
  connecting_.start([config = config_, order] {
    try {
      return std::make_unique<Publisher>(config, order);
    } catch (const MissingStream& missing) {
      throw Error{Fault::temporary, missing.cause(), missing.remedy()};  // whoever creates it may start later
    }
  });
}

std::optional<BrokerSupervisor::Opened> Link::take_connection() {
  if (!connecting_.finished()) return std::nullopt;
  publisher_ = connecting_.take();
  const auto& connection = publisher_->leader().connection();
  return {{.broker = fmt::format("{}, the leader of stream {}", connection.name(), cite(config_.name)),
           .address = first_address_,
           .host = connection.address().host}};
}

void Link::start_survey(const Question& question) {
  surveying_.start([publisher = std::move(publisher_), question]() mutable {
    auto found = survey(publisher->leader(), question);
    return std::pair{std::move(publisher), std::move(found)};
  });
}

std::optional<Survey> Link::take_survey() {
  if (!surveying_.finished()) return std::nullopt;
  auto [publisher, found] = surveying_.take();
  publisher_ = std::move(publisher);
  return std::move(found);
}

}  // namespace outbox::stream
