#include "cdc/source/slot_source.h"

#include "base/backoff.h"
#include "base/job.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

constexpr Duration kStandbyInterval = 1s;
constexpr Duration kHealthySession = 10s;
constexpr int kChecksBetweenPings = 6;

class SlotSource final : public Source {
 public:
  SlotSource(const DatabaseConfig& config, SessionOpener open, OnLoss on_loss)
      : address_(config.address), check_interval_(config.check_interval), open_(std::move(open)), on_loss_(on_loss) {}

  SourceState tend(Instant now, Lsn settled) override {
    if (!session_.reader) return connect(now);
    if (!failure_) guarded([&] { supervise(now, settled); });
    if (!failure_) return SourceState::streaming;
    disconnect(*std::exchange(failure_, {}), now);
    return SourceState::connecting;
  }

  SourceItem next() override {
    SourceItem item;
    if (!failure_) guarded([&] { item = session_.reader->next(); });
    return item;
  }

  [[nodiscard]] bool mid_transaction() const override { return session_.reader && session_.reader->mid_transaction(); }
  [[nodiscard]] std::string trouble() const override {
    return trouble_.reason().empty() && !session_.reader ? "connecting to PostgreSQL" : trouble_.reason();
  }

  void watch(Wait& wait, bool wants_more) const override {
    if (failure_) return wait.not_at_all();
    if (session_.reader) session_.reader->watch(wait, wants_more);
    if (opening_.started() || checking_.started()) return;
    wait.until(next_job_at_);
    if (session_.reader) wait.readable((*sql_)->socket());
  }

  Lsn close(Lsn settled, Instant deadline) override {
    if (!session_.reader || failure_) return reported_;
    guarded([&] { say_goodbye(settled, deadline); });
    if (failure_ && failure_->fault() == Fault::gap) throw Error{*failure_};
    if (failure_) log::warning("PostgreSQL may not have recorded the final position: {}", failure_->what());
    return reported_;
  }

 private:
  template <typename Action>
  void guarded(Action action) {
    try {
      action();
    } catch (const UnknownType& unknown) {
      types_.insert(unknown.oid);
      failure_ = unknown;
      reopen_anyway_ = true;
    } catch (const Error& error) {
      failure_ = error;
    }
  }

  SourceState connect(Instant now) {
    if (!opening_.started() && now >= next_job_at_) {
      opening_.start([sql = sql_, address = address_, open = open_, types = types_] {
        if (!*sql) *sql = std::make_unique<PgConnection>(address);
        return open(**sql, types);
      });
    }
    if (!opening_.finished()) return standby_ ? SourceState::standby : SourceState::connecting;
    try {
      session_ = opening_.take();
    } catch (const Error& error) {
      if (!worth_retrying(error.fault(), has_connected_)) throw;
      return wait_after(error, now);
    }
    trouble_.clear();
    has_connected_ = true;
    standby_ = false;
    connected_at_ = next_job_at_ = now;
    return SourceState::streaming;
  }

  SourceState wait_after(const Error& error, Instant now) {
    standby_ = error.fault() == Fault::busy;
    if (standby_) {
      has_connected_ = true;
      trouble_.report("waiting as a standby: " + error.cause(), log::Level::info);
      next_job_at_ = now + kStandbyInterval;
      return SourceState::standby;
    }
    sql_ = std::make_shared<std::unique_ptr<PgConnection>>();
    trouble_.report(error.what());
    next_job_at_ = now + backoff_.next();
    return SourceState::connecting;
  }

  void disconnect(const Error& error, Instant now) {
    session_ = {};
    checking_ = {};
    const bool reopen = std::exchange(reopen_anyway_, false) || on_loss_ == OnLoss::reconnect;
    if (!reopen || !worth_retrying(error.fault(), true)) throw Error{error};
    if (now - connected_at_ > kHealthySession) backoff_.reset();
    wait_after({Fault::temporary, error.cause(), "reconnecting"}, now);
  }

  void supervise(Instant now, Lsn settled) {
    session_.reader->report(now, settled);
    reported_ = session_.reader->reported();
    // Reconnecting would not help: a stalled sender keeps the slot, and a long decode would have to start again.
    if (session_.reader->unanswered_for(now) > address_.timeout) {
      trouble_.report("PostgreSQL's WAL sender has gone silent; it may be reading through a large transaction");
    } else if (trouble_.clear()) {
      log::info("PostgreSQL's WAL sender answers again");
    }
    if (checking_.finished()) {
      checking_.take();
      next_job_at_ = now + check_interval_;
    }
    if (checking_.started()) return;
    if (now >= next_job_at_) return start_check();
    if (await_socket((*sql_)->socket(), POLLIN, {})) (*sql_)->receive();
  }

  void start_check() {
    checking_.start([sql = sql_, name = session_.slot, sender = session_.reader->sender_pid(), verify = session_.verify,
                     chores = session_.chores, ping = ++checks_ % kChecksBetweenPings == 0] {
      auto& connection = **sql;
      const auto slot = find_slot(connection, name);
      if (!slot || slot->holder_pid != sender)
        throw Error{Fault::temporary, "PostgreSQL has dropped the replication stream"};
      verify(connection, *slot);
      if (chores) chores(connection, *slot);
      if (ping && connection.server_is_closing()) throw Error{Fault::temporary, "PostgreSQL is shutting down"};
    });
  }

  // A report is never acknowledged, so the catalog has to show that it arrived before the stream is closed.
  void say_goodbye(Lsn settled, Instant deadline) {
    session_.reader->report_now(Clock::now(), settled);
    reported_ = session_.reader->reported();
    const Error too_slow{Fault::temporary, "it did not answer in time"};
    if (checking_.started() && !checking_.finished(deadline)) throw Error{too_slow};
    if (checking_.started()) checking_.take();
    const auto recorded = std::make_shared<std::atomic<bool>>();
    checking_.start([sql = sql_, session = std::move(session_), settled, deadline, recorded]() mutable {
      auto slot = await_slot(**sql, session.slot, [&](const Slot& now) { return now.confirmed >= settled; }, deadline);
      if (!slot || slot->confirmed < settled) return;
      *recorded = true;
      session.verify(**sql, *slot);
      const int sender = session.reader->sender_pid();
      session.reader.reset();
      slot = await_slot(**sql, session.slot, [&](const Slot& now) { return now.holder_pid != sender; }, deadline);
      if (slot && session.chores) session.chores(**sql, *slot);
    });
    if (checking_.finished(deadline)) checking_.take();
    if (!*recorded) throw Error{too_slow};
  }

  PostgresAddress address_;
  Duration check_interval_;
  SessionOpener open_;
  OnLoss on_loss_;

  /// Belongs to the running job, if there is one. A job that is dropped keeps the old connection to itself.
  std::shared_ptr<std::unique_ptr<PgConnection>> sql_ = std::make_shared<std::unique_ptr<PgConnection>>();
  Session session_;
  Job<Session> opening_;
  Job<void> checking_;
  Instant next_job_at_;
  Instant connected_at_;
  int checks_ = 0;
  Lsn reported_;

  std::optional<Error> failure_;
  std::set<Oid> types_;
  bool reopen_anyway_ = false;
  bool has_connected_ = false;
  bool standby_ = false;
  Backoff backoff_{100ms, 4s};
  log::Trouble trouble_;
};

}  // namespace

std::unique_ptr<Source> make_slot_source(const DatabaseConfig& config, SessionOpener open, OnLoss on_loss) {
  return std::make_unique<SlotSource>(config, std::move(open), on_loss);
}

DecoderConfig decoder_config(PgConnection& sql, const DatabaseConfig& config, const Feed& feed,
                             const std::set<Oid>& types) {
  return {.table = feed.table.name,
          .table_oid = feed.table.oid,
          .publication = config.publication,
          .message_prefix = config.message_prefix,
          .types = read_types(sql, feed.table, types)};
}

}  // namespace outbox
