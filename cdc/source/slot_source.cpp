#include "cdc/source/slot_source.h"

#include "base/job.h"
#include "cdc/slot/audit_time.h"
#include "cdc/source/stall_watch.h"
#include "cdc/source/stream_check.h"

namespace outbox {
namespace {

class SlotSource final : public Source {
 public:
  SlotSource(PostgresAddress address, SlotSupervisor::Rules rules, SessionOpener open)
      : address_(std::move(address)), open_(std::move(open)), supervisor_(rules) {}

  SourceState tend(Instant now, const Position& settled) override {
    // The stream comes before the task, so that one which opens on this turn does not hear the last one's position.
    if (session_) attempt([&] { attend_stream(now, settled); });
    follow_supervisor(now);
    return supervisor_.source_state();
  }

  SourceItem next() override {
    auto item = attempt([&] { return session_->next(); });
    if (!vouching_ && session_->doubted_transaction()) supervisor_.hasten_check();
    return item;
  }

  std::optional<Lsn> close(Instant now, const Position& settled, Instant deadline, Wait& wait) override {
    supervisor_.say_goodbye(goodbye_by_ = deadline);
    if (supervisor_.awaits_final_position()) {
      attempt([&] {
        if (session_->report_finally(now, settled)) supervisor_.final_position_sent();
        reported_ = reader().reported();
      });
    }
    if (supervisor_.state() != State::closed) follow_supervisor(now);
    supervisor_.watch(wait);
    return supervisor_.state() == State::closed ? std::optional{reported_} : std::nullopt;
  }

  void hear_of(const Hindrance& hindrance, Instant now) override {
    if (watch_) watch_->notice.hear(hindrance, now);
  }

  void watch(Wait& wait, bool wants_more) const override {
    if (failure_) return wait.not_at_all();
    supervisor_.watch(wait);
    if (session_) session_->watch(wait, wants_more);
    if (supervisor_.state() != State::streaming) return;
    wait.readable((*sql_)->socket());
    wait.until(watch_->notice.due());
  }

  [[nodiscard]] const OutboxTables& tables() const override { return tables_; }
  [[nodiscard]] const Origin* origin() const override {
    return session_ && session_->parts().origin ? &*session_->parts().origin : nullptr;
  }
  [[nodiscard]] bool mid_transaction() const override { return session_ && session_->mid_transaction(); }
  [[nodiscard]] Recording recording() const override { return session_ ? session_->recording() : Recording{}; }
  [[nodiscard]] Clock::duration time_in_audits() const override { return audit_time().total; }
  [[nodiscard]] std::string stall_cause() const override {
    if (!session_ && supervisor_.trouble().empty() && audit_time().is_running)
      return "the catalog has changed, so events wait until the backlog has been audited";
    return watch_ && !watch_->stall.stall_cause().empty() ? watch_->stall.stall_cause() : supervisor_.stall_cause();
  }

 private:
  using State = SlotSupervisor::State;
  using Task = SlotSupervisor::Task;
  using SharedConnection = std::shared_ptr<std::optional<PgConnection>>;

  /// What looks after one open stream.
  struct Watch {
    std::shared_ptr<StreamCheck> check;
    StallWatch stall;
    StallNotice notice;
  };

  /// Keeps a failure for follow_supervisor(), and until then does nothing more. So next() never throws, and the events
  /// that came before a failure are still sent on that turn.
  template <typename Action>
  std::invoke_result_t<Action> attempt(Action action) {
    try {
      if (!failure_) return action();
    } catch (const UnknownType& unknown) {
      types_.insert(unknown.oid);
      failure_ = unknown;
    } catch (const Error& error) {
      failure_ = error;
    }
    return std::invoke_result_t<Action>();
  }

  SlotReader& reader() { return *session_->parts().reader; }

  void attend_stream(Instant now, const Position& settled) {
    session_->report(now, settled);
    reported_ = reader().reported();
    watch_->stall.observe_stream(reader().advances(), reader().received());
    supervisor_.observe_position(reader().received(), now);
    supervisor_.observe_silence(reader().unanswered_for(now) > address_.timeout && !watch_->stall.is_decoding());
    if (now >= watch_->notice.due()) supervisor_.hasten_check();
    // An idle connection only becomes readable when the server ends it, and receive() then throws.
    if (supervisor_.state() == State::streaming && await_socket((*sql_)->socket(), POLLIN, {})) (*sql_)->receive();
  }

  /// Tells the supervisor what has happened, and starts what it asks for.
  void follow_supervisor(Instant now) {
    attempt([&] {
      if (collect_task(now)) supervisor_.task_succeeded(now);
    });
    if (const auto failure = std::exchange(failure_, {})) {
      // The stream is closed before anything else, since the failure may be a shutdown that is waiting for it.
      session_.reset();
      watch_.reset();
      vouching_ = false;
      checking_ = {};
      leaving_ = {};
      auto connection = std::exchange(sql_, std::make_shared<SharedConnection::element_type>());
      supervisor_.failed(*failure, now);
      if (supervisor_.state() == State::standing_by) sql_ = std::move(connection);  // a standby stays logged in
    }
    if (const auto task = supervisor_.next_task(now)) start(*task, now);
  }

  /// True if a task has ended well. Throws what it threw.
  bool collect_task(Instant now) {
    if (leaving_.finished()) {
      leaving_.take();
      return true;
    }
    if (checking_.finished()) {
      if (const auto sender = checking_.take()) watch_->stall.observe_sender(*sender, now);
      if (std::exchange(vouching_, false)) session_->release();
      return true;
    }
    if (!opening_.finished()) return false;
    session_.emplace(opening_.take());
    watch_.emplace(std::make_shared<StreamCheck>(session_->parts()),
                   StallWatch{std::min<Duration>(address_.timeout, 10s)});
    tables_ = std::move(session_->parts().tables);
    return true;
  }

  void start(Task task, Instant now) {
    switch (task) {
      case Task::open: return start_opening();
      case Task::check:
      case Task::check_and_ping: return start_check(task == Task::check_and_ping, now);
      case Task::confirm: return start_confirming();
      case Task::release: return start_release();
    }
  }

  void start_opening() {
    opening_.start([sql = sql_, address = address_, open = open_, types = types_] {
      if (!*sql) sql->emplace(address);
      return open(**sql, types);
    });
  }

  void start_check(bool ping, Instant now) {
    const StreamCheck::Round round{ping, session_->doubted_transaction(), watch_->notice.tell(now)};
    vouching_ = round.doubted.has_value();
    checking_.start([sql = sql_, check = watch_->check, round] { return check->perform(**sql, round); });
  }

  // The server may never read a report that is followed by a close, so the stream stays open until the catalog has it.
  void start_confirming() {
    leaving_.start([sql = sql_, name = session_->parts().slot, position = reported_, deadline = goodbye_by_] {
      const auto has_it = [&](const Slot& slot) { return slot.confirmed >= position; };
      const auto slot = await_slot(**sql, name, has_it, deadline);
      if (!slot || !has_it(*slot)) throw Error{Fault::temporary, "it did not answer in time"};
    });
  }

  // A break since the last check must not end in exit 0. Waiting for the slot to be free lets the next command have it.
  void start_release() {
    leaving_.start([sql = sql_, session = std::move(session_->parts()), deadline = goodbye_by_]() mutable {
      if (const auto slot = find_slot(**sql, session.slot)) session.verify(**sql, *slot, true);
      const int sender = session.reader->sender_pid();
      session.reader.reset();
      const auto is_released = [&](const Slot& slot) { return slot.holder_pid != sender; };
      auto slot = await_slot(**sql, session.slot, is_released, deadline);
      if (!slot || !session.chores) return;
      slot->holder_pid = 0;  // whoever may hold it by now, we do not
      session.chores(**sql, *slot, {});
    });
    session_.reset();
  }

  PostgresAddress address_;
  SessionOpener open_;
  SlotSupervisor supervisor_;

  /// Belongs to the running task, if there is one. A task that is dropped keeps the old connection to itself.
  SharedConnection sql_ = std::make_shared<SharedConnection::element_type>();
  std::optional<Session> session_;
  std::optional<Watch> watch_;
  Job<SessionParts> opening_;
  Job<std::optional<SenderState>> checking_;
  Job<void> leaving_;      ///< Confirming or releasing.
  bool vouching_ = false;  ///< The running check began after a row was withheld, so its success releases the row.
  std::optional<Error> failure_;

  OutboxTables tables_;
  std::set<Oid> types_;
  Lsn reported_;
  Instant goodbye_by_;
};

}  // namespace

std::unique_ptr<Source> make_slot_source(PostgresAddress address, SlotSupervisor::Rules rules, SessionOpener open) {
  return std::make_unique<SlotSource>(std::move(address), rules, std::move(open));
}

}  // namespace outbox
