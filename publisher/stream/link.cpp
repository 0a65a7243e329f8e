#include "publisher/stream/link.h"

#include "base/text.h"
#include "publisher/stream/cluster.h"

namespace outbox::stream {

void Link::connect(const BrokerSupervisor::Order& order) {
  first_address_ = order.first_address;
  connecting_.start([target = target_, order, known = std::move(known_)]() mutable {
    if (!known) known = connect_to_any(target.broker, order.first_address);
    return waiting_for_setup(
        [&] { return std::make_unique<Publisher>(target, std::move(known), order.confirm_timeout); });
  });
}

std::optional<BrokerSupervisor::Opened> Link::take_connection() {
  if (!connecting_.finished()) return std::nullopt;
  publisher_ = connecting_.take();
  const auto& connection = publisher_->leader().connection();
  return {{.broker = fmt::format("{}, the leader of stream {}", connection.name(), cite(target_.stream)),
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
