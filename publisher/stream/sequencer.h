#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "base/sink.h"
#include "publisher/stream/numbering.h"
#include "publisher/stream/survey.h"

namespace outbox::stream {

/// Decides for each event of an unbroken run how it comes to be in the stream once. It does no I/O.
///
/// An event is passed over only if its own message was seen there. Any other is published with an id that the broker
/// has not seen under that name, if need be under a new name. README.md says why that is enough.
class Sequencer {
 public:
  struct AlreadyStored {};
  /// Publish it with that id; or count it as confirmed; or await all confirms, have the question answered by a survey,
  /// and ask again.
  using Decision = std::variant<PublishingId, AlreadyStored, Question>;

  /// See Sink::follow().
  void follow(const Origin& origin);
  /// The connection is gone. The run goes on from its first unconfirmed event.
  void interrupt();

  /// Nothing for a message that is no part of a run.
  [[nodiscard]] std::optional<Stamp> stamp(const Message& message) const;
  [[nodiscard]] Decision decide(const Stamp& stamp);
  /// Answers the last Question. It is ignored if follow() or interrupt() came in between.
  void surveyed(Survey survey);

  [[nodiscard]] std::vector<SinkCounter> counters() const;

 private:
  [[nodiscard]] Era era_of(Lsn commit_lsn, std::uint64_t ordinal) const;
  [[nodiscard]] Question ask(const Stamp& stamp, unsigned least_generation);
  [[nodiscard]] bool reveals_restore(const Stamp& stamp, bool is_stored);

  std::optional<Origin> origin_;
  std::uint64_t slot_ = 0;
  Era era_;
  std::size_t writer_ = 0;  ///< See writer_of().
  bool has_asked_ = false;
  std::optional<Survey> survey_;
  PublishingId last_id_ = 0;  ///< Since the survey.

  Lsn reached_;                    ///< The run has passed or begun the commits up to this one.
  std::optional<Stamp> awaited_;   ///< A tail that lies ahead of that, and which the WAL has yet to show.
  std::optional<Stamp> disowned_;  ///< The last tail that it did not show.
  std::uint64_t already_stored_ = 0;
  std::uint64_t restores_ = 0;
};

}  // namespace outbox::stream
