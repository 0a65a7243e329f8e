#include "publisher/amqp/channel.h"

#include <fmt/core.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace outbox {
namespace {

/// Beyond this the pipeline waits. It holds rows, so there is no need to hold their frames as well.
constexpr std::size_t kMostUnsentBytes = 64 << 10;
/// One large message must not keep its memory for good.
constexpr std::size_t kLargestIdleBuffer = 4 << 20;

/// Asks the kernel, because the library swallows heartbeats without telling.
Duration silence_on(int socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
  return Duration{info.tcpi_last_data_recv};
}

/// Written by us, but not yet acknowledged by the broker's host.
std::uint64_t bytes_queued_on(int socket) {
  int queued = 0;
  ioctl(socket, SIOCOUTQ, &queued);
  return static_cast<std::uint64_t>(queued);
}

}  // namespace

PublishChannel::PublishChannel(std::unique_ptr<BrokerConnection> connection, const BrokerConfig& config,
                               Duration confirm_timeout)
    : connection_(std::move(connection)),
      heartbeat_(connection_->start_publishing()),
      confirm_timeout_(confirm_timeout),
      encoder_({static_cast<std::uint64_t>(amqp_get_frame_max(connection_->get()))}, config.max_message_size) {}

// A broker in an alarm would not read the goodbye, and after half a frame it would be garbage.
PublishChannel::~PublishChannel() {
  if (connection_ && (unsent() > 0 || alarm_)) connection_->skip_goodbye();
}

ChannelReport PublishChannel::tend(Instant now, Blame& blame, std::vector<Outcome>& outcomes) {
  auto end = exchange_frames(now, blame, outcomes);
  return {.confirmed = std::ranges::count(outcomes, Verdict::confirmed, &Outcome::verdict) > 0,
          .has_nacked = nacked_,
          .idle = confirms_.outstanding() == 0 && unsent() == 0,
          .alarm = alarm_,
          .end = std::move(end)};
}

std::optional<ChannelEnd> PublishChannel::exchange_frames(Instant now, Blame& blame, std::vector<Outcome>& outcomes) {
  const auto lost = [&](std::string reason) {
    connection_->skip_goodbye();
    confirms_.abandon(Verdict::unknown, {}, Verdict::unknown, outcomes);
    return End{Ending::connection_lost, std::move(reason)};
  };
  try {
    // Reading comes first: a broker that hung up has often said why.
    if (const auto closure = read(outcomes)) return on_closure(*closure, blame, outcomes);
  } catch (const Error& error) {
    return lost(error.what());
  }
  if (write_failure_) return lost(*write_failure_);
  if (now < next_check_) return std::nullopt;

  next_check_ = now + std::min(heartbeat_, confirm_timeout_) / 4;
  // The broker sends a heartbeat every half interval, also in an alarm.
  if (const auto silence = silence_on(connection_->socket()); silence > heartbeat_ * 2) {
    return lost(fmt::format("RabbitMQ at {} has sent no heartbeat for {}", connection_->name(), describe(silence)));
  }
  note_progress(now);
  if (now - last_progress_ > confirm_timeout_) {
    auto reason = fmt::format("RabbitMQ at {} sent no confirm for {}; look for a queue without a leader or a majority",
                              connection_->name(), describe(confirm_timeout_));
    connection_->skip_goodbye();
    confirms_.abandon(Verdict::unanswered, reason, Verdict::unknown, outcomes);
    return End{Ending::unanswered, std::move(reason)};
  }
  // The library's own heartbeats are off, because it could write one into the middle of our frames.
  if (unsent() == 0 && now - last_write_ >= heartbeat_ / 4) FrameEncoder::append_heartbeat(outgoing_);
  return std::nullopt;
}

// The confirm timeout runs for the oldest message alone, and only once it has stopped travelling. A slow link or an
// alarm therefore never looks like a stuck queue, however long the whole window takes.
void PublishChannel::note_progress(Instant now) {
  const auto oldest = confirms_.oldest();
  const auto delivered = stream_written_ - std::min(stream_written_, bytes_queued_on(connection_->socket()));
  const bool travelling = oldest && stream_delivered_ < oldest->stream_end && delivered > stream_delivered_;
  if (!oldest || oldest->tag != watched_tag_ || travelling || alarm_) last_progress_ = now;
  watched_tag_ = oldest ? oldest->tag : 0;
  stream_delivered_ = delivered;
}

// A returned message comes as a method, a header and a body, which may arrive apart. Its id is in the header, and the
// body is passed over.
std::optional<Closure> PublishChannel::read(std::vector<Outcome>& outcomes) {
  while (const auto frame = connection_->read_frame()) {
    if (frame->frame_type == AMQP_FRAME_METHOD) {
      if (auto closure = Closure::from(frame->payload.method)) return closure;
      on_method(frame->payload.method, outcomes);
    } else if (frame->frame_type == AMQP_FRAME_HEADER && return_) {
      const auto& properties = *static_cast<const amqp_basic_properties_t*>(frame->payload.properties.decoded);
      const bool has_id = (properties._flags & AMQP_BASIC_MESSAGE_ID_FLAG) != 0;
      confirms_.returned({return_->exchange, return_->routing_key, has_id ? from_amqp(properties.message_id) : ""});
      return_.reset();
    }
  }
  return std::nullopt;
}

void PublishChannel::on_method(const amqp_method_t& method, std::vector<Outcome>& outcomes) {
  if (method.id == AMQP_BASIC_ACK_METHOD) {
    const auto& ack = *static_cast<const amqp_basic_ack_t*>(method.decoded);
    confirms_.answered(ack.delivery_tag, ack.multiple != 0, true, outcomes);
  } else if (method.id == AMQP_BASIC_NACK_METHOD) {
    const auto& nack = *static_cast<const amqp_basic_nack_t*>(method.decoded);
    confirms_.answered(nack.delivery_tag, nack.multiple != 0, false, outcomes);
    nacked_ = true;
  } else if (method.id == AMQP_BASIC_RETURN_METHOD) {
    const auto& returned = *static_cast<const amqp_basic_return_t*>(method.decoded);
    return_ = Return{std::string{from_amqp(returned.exchange)}, std::string{from_amqp(returned.routing_key)}};
  } else if (method.id == AMQP_CONNECTION_BLOCKED_METHOD) {
    alarm_ = from_amqp(static_cast<const amqp_connection_blocked_t*>(method.decoded)->reason);
  } else if (method.id == AMQP_CONNECTION_UNBLOCKED_METHOD) {
    alarm_.reset();
  }
}

ChannelEnd PublishChannel::on_closure(const Closure& closure, Blame& blame, std::vector<Outcome>& outcomes) {
  if (closure.whole_connection) connection_->skip_goodbye();
  auto reason = fmt::format("RabbitMQ at {} closed the {}: {}", connection_->name(),
                            closure.whole_connection ? "connection" : "channel", closure.text);
  // A shutdown or an administrator, which says nothing about any message.
  if (closure.code == AMQP_CONNECTION_FORCED) {
    confirms_.abandon(Verdict::unknown, {}, Verdict::unknown, outcomes);
    return {Ending::connection_lost, reason};
  }
  const auto [verdict, remedy] = blame.judge(closure.code, confirms_.in_flight());
  confirms_.abandon(verdict, fmt::format("{}; {}", reason, remedy), Verdict::suspect, outcomes);
  if (verdict == Verdict::harmful) return {Ending::message_harmful, reason};
  return {closure.whole_connection ? Ending::connection_lost : Ending::message_refused, reason};
}

bool PublishChannel::ready() const { return unsent() < kMostUnsentBytes && !alarm_ && !write_failure_; }

void PublishChannel::publish(Ticket ticket, const Message& message) {
  outgoing_.erase(0, std::exchange(outgoing_sent_, 0));
  encoder_.append_publish(message, outgoing_);
  confirms_.published(ticket, {message.route.target, message.route.topic, message.id}, stream_written_ + unsent());
}

void PublishChannel::flush(Instant now) {
  try {
    while (unsent() > 0 && !write_failure_) {
      const auto written = connection_->write_some(std::string_view{outgoing_}.substr(outgoing_sent_));
      if (written == 0) return;
      outgoing_sent_ += written;
      stream_written_ += written;
      last_write_ = now;
    }
  } catch (const Error& error) {
    // tend() reports it, after reading what the broker said last.
    write_failure_ = error.what();
  }
  outgoing_.erase(0, std::exchange(outgoing_sent_, 0));
  if (outgoing_.capacity() > kLargestIdleBuffer) outgoing_.shrink_to_fit();
}

void PublishChannel::watch(Wait& wait) const {
  wait.readable(connection_->socket());
  if (unsent() > 0) wait.writable(connection_->socket());
  wait.until(write_failure_ ? Instant{} : next_check_);
}

}  // namespace outbox
