#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/sink.h"
#include "publisher/broker/supervisor.h"
#include "publisher/stream/encoding.h"
#include "publisher/stream/sequencer.h"

namespace outbox::stream {

/// The Sink for a stream. It carries out what a BrokerSupervisor and a Sequencer decide.
///
/// `Link` is all that touches the broker, so that the simulation can stand in for it. The real one is in link.h.
template <typename Link>
class StreamSink final : public Sink {
 public:
  StreamSink(Link link, BrokerSupervisor supervisor, Bytes largest_body)
      : link_(std::move(link)), supervisor_(std::move(supervisor)), largest_body_(largest_body) {}

  void tend(Instant now, std::vector<Outcome>& outcomes) override {
    collect_connection(now);
    collect_survey(now);
    if (auto* publisher = link_.publisher()) observe(publisher->tend(now, outcomes), now);
    if (const auto order = supervisor_.next_order(now)) link_.connect(*order);
    if (now >= survey_is_slow_at_) {
      survey_is_slow_at_ = Instant::max();
      slow_survey_.report("events wait while the relay reads the end of the stream, to see which are stored");
    }
    std::ranges::move(decided_, std::back_inserter(outcomes));
    decided_.clear();
  }

  [[nodiscard]] bool ready() const override {
    const bool owes_setback = !decided_.empty() && decided_.back().verdict != Verdict::confirmed;
    return link_.publisher() != nullptr && link_.publisher()->ready() && !waiting_ && !owes_setback;
  }

  void publish(Ticket ticket, const Message& message) override {
    const auto stamp = sequencer_.stamp(message);
    encode(message, stamp, link_.publisher()->dialect(), largest_body_, entry_);
    stamp ? dispatch(ticket, *stamp) : link_.publisher()->publish(ticket, std::nullopt, entry_);
  }

  void flush(Instant now) override {
    auto* publisher = link_.publisher();
    if (publisher == nullptr) return;
    publisher->flush();
    // A new name must not overtake the old one, and what is unconfirmed may yet be missing from the stream.
    if (!waiting_ || !publisher->idle()) return;
    link_.start_survey(waiting_->question);
    survey_is_slow_at_ = now + kSlowSurvey;
  }

  void watch(Wait& wait) const override {
    supervisor_.watch(wait);
    if (const auto* publisher = link_.publisher()) publisher->watch(wait);
    wait.until(decided_.empty() ? survey_is_slow_at_ : Instant{});
  }

  void take_back() override { give_back(Verdict::unsent, {}); }
  void follow(const Origin& origin) override { sequencer_.follow(origin); }
  [[nodiscard]] bool stores_once() const override { return true; }
  [[nodiscard]] std::vector<SinkCounter> counters() const override { return sequencer_.counters(); }
  [[nodiscard]] std::string host(const Message& /*message*/) const override { return supervisor_.host(); }
  [[nodiscard]] bool connected() const override { return supervisor_.connected(); }
  [[nodiscard]] std::string stall_cause() const override {
    return slow_survey_.reason().empty() ? supervisor_.stall_cause() : slow_survey_.reason();
  }

  [[nodiscard]] const Link& link() const { return link_; }

 private:
  static constexpr Duration kSlowSurvey = 2s;

  /// The message in entry_, which has to wait for a survey.
  struct Waiting {
    Ticket ticket;
    Question question;
  };

  void dispatch(Ticket ticket, const Stamp& stamp) {
    auto decision = sequencer_.decide(stamp);
    if (const auto* id = std::get_if<PublishingId>(&decision)) {
      link_.publisher()->publish(ticket, *id, entry_);
    } else if (auto* question = std::get_if<Question>(&decision)) {
      waiting_ = {ticket, std::move(*question)};
    } else {
      decided_.push_back({ticket, Verdict::confirmed});
    }
  }

  void collect_connection(Instant now) {
    try {
      if (const auto opened = link_.take_connection()) supervisor_.opened(*opened, now);
    } catch (const Error& error) {
      supervisor_.failed_to_open(error, now);
    }
  }

  void collect_survey(Instant now) {
    try {
      auto survey = link_.take_survey();
      if (!survey) return;
      sequencer_.surveyed(std::move(*survey));
      if (const auto waiting = std::exchange(waiting_, {})) dispatch(waiting->ticket, waiting->question.first);
    } catch (const Error& error) {
      give_back(Verdict::unanswered, error.what());  // held, so that the cause is shown until it passes
      observe({.end = ChannelEnd{ChannelEnd::Kind::unanswered, error.what()}}, now);
    }
    survey_is_slow_at_ = Instant::max();
    slow_survey_.clear();
  }

  void observe(const ChannelReport& report, Instant now) {
    supervisor_.observe(report, now);
    if (!report.end) return;
    link_.hang_up();
    sequencer_.interrupt();
    give_back(Verdict::unsent, {});
  }

  void give_back(Verdict verdict, std::string reason) {
    if (const auto waiting = std::exchange(waiting_, {}))
      decided_.push_back({waiting->ticket, verdict, std::move(reason)});
  }

  Link link_;
  BrokerSupervisor supervisor_;
  Bytes largest_body_;
  Sequencer sequencer_;
  Entry entry_;  ///< The last message. Its memory serves the next.
  std::optional<Waiting> waiting_;
  std::vector<Outcome> decided_;  ///< Without the broker.
  Instant survey_is_slow_at_ = Instant::max();
  log::Trouble slow_survey_;
};

}  // namespace outbox::stream
