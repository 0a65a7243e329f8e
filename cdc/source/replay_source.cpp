#include "cdc/source/replay_source.h"

#include <algorithm>

#include "base/text.h"
#include "cdc/slot/gaps.h"
#include "cdc/source/slot_copy.h"
#include "cdc/source/slot_source.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

std::optional<Timestamp> resolve(const std::optional<Moment>& moment, Timestamp now, std::string_view flag) {
  if (!moment) return std::nullopt;
  const auto* span = std::get_if<Duration>(&*moment);
  const auto time = span != nullptr ? now - *span : std::get<Timestamp>(*moment);
  if (time > now) {
    throw Error{Fault::config, fmt::format("{} {} is in the future", flag, format_time(time)),
                "the server's time is " + format_time(now)};
  }
  return time;
}

void plan_replay(PgConnection& sql, const std::string& slot, const ReplayRequest& request, Lsn earliest,
                 ReplayPlan& plan) {
  if (request.follows) {
    plan.start = sql.query("SELECT pg_current_wal_insert_lsn() AS lsn").lsn("lsn");
    plan.end = StreamRange{}.end;
    return;
  }
  // Commit times are from the server's clock, so spans count back from it too.
  const auto now = parse_time(sql.query("SELECT now()").text("now")).value().time;
  plan.since = resolve(request.since, now, "--since");
  plan.until = resolve(request.until, now, "--until");
  if (plan.since && plan.until && *plan.since > *plan.until) {
    throw Error{Fault::config, "--since is later than --until", "swap them; a span counts back from now"};
  }
  // The replay ends at this mark, so it has all that was committed before it began, and does not chase new events.
  const auto barrier = request.only_looks ? std::max(earliest, flushed_lsn(sql)) : mark_time(sql, slot);
  for (const auto& [flag, lsn] : {std::pair{"--from-lsn", request.from}, std::pair{"--to-lsn", request.to}}) {
    if (lsn > barrier) {
      throw Error{
          Fault::config, fmt::format("{} {} is in the future", flag, lsn->str()),
          fmt::format("the server is at {}; after a restore, use a time or an LSN from before it", barrier.str())};
    }
  }
  if (earliest > barrier) throw gap_error("the record of the slot comes from another database");
  plan.start = request.from.value_or(earliest);
  // --to-lsn is inclusive.
  plan.end = request.to ? std::min(barrier, Lsn{request.to->offset() + 1}) : barrier;
}

/// The remedy for a replay that starts before history does. The rows' own times stand in for those of their commits.
std::string beyond_history(const Capture& capture, const ReplayPlan& plan) {
  std::set<std::string> columns;
  for (const auto& table : capture.tables) {
    if (table.is_read()) columns.insert(table.mapped.created_at);
  }
  std::vector<std::string> bounds;
  for (const auto& [comparison, time] : {std::pair{">=", plan.since}, std::pair{"<=", plan.until}}) {
    if (time && columns.size() == 1 && !columns.begin()->empty())
      bounds.push_back(fmt::format("{} {} '{}'", show_name(*columns.begin()), comparison, format_time(*time)));
  }
  return fmt::format("start at --from-lsn earliest, or send rows of the table with {}{}",
                     suggest_backfill("", join(bounds, " AND ")),
                     bounds.empty() ? ", or with --where in place of --all" : "");
}

/// A time has no LSN, so only a mark or a commit can show whether history reaches back to it.
void require_reach(const std::optional<TimeMark>& known, const Capture& capture, const ReplayPlan& plan) {
  const auto wanted = plan.since ? *plan.since : *plan.until;
  if (known && known->lsn < plan.start)
    throw Error{Fault::temporary, "history has just been moved", "run the command again"};
  if (known && known->time <= wanted) return;
  throw Error{Fault::gap,
              fmt::format("history reaches back to {} (LSN {}), not to {}",
                          known ? format_time(known->time) : "no known time", plan.start.str(), format_time(wanted)),
              beyond_history(capture, plan)};
}

StreamRange range_of(PgConnection& sql, const std::string& slot, const ReplayPlan& plan) {
  StreamRange range{plan.start, plan.end, plan.since, plan.until};
  if (const auto mark = plan.since ? last_mark_before(sql, slot, *plan.since) : std::nullopt)
    range.since_lsn = mark->lsn;
  if (const auto mark = plan.until ? first_mark_after(sql, slot, *plan.until) : std::nullopt)
    range.until_lsn = mark->lsn;
  return range;
}

SessionParts open_replay(PgConnection& sql, const std::set<Oid>& types, const CaptureConfig& config,
                         const StoreNeeds& store, const ReplayRequest& request, ReplayPlan& plan) {
  // When `tail` has to open its stream again, the relay may have moved the live slot past what it has not printed.
  const auto original =
      request.follows && !plan.resolved ? require_slot(sql, config.slot) : oldest_slot(sql, config.slot);
  const auto roster = read_roster_state(sql, config.slot);
  const auto capture = require_capture(sql, config, plugin_of(original));
  require_some_table(config, capture.tables);
  const auto is_left_out = [](const CapturedTable& table) { return table.is_there && !table.outbox.is_chosen; };
  if (const auto count = std::ranges::count_if(capture.tables, is_left_out); count > 0 && !plan.resolved)
    log::info("--table leaves out {} of the slot's tables", count);
  require_no_missed_rows(sql, capture, original.name);
  require_store(sql, store, config.slot, capture.tables);
  // Before the copy is made, so that one free slot is enough.
  const bool starts_by_time = !plan.resolved && !request.from && (request.since || request.until);
  const auto known = starts_by_time ? first_known_time(sql, config, original,
                                                       std::max(original.confirmed, capture.record.complete_from))
                                    : std::nullopt;
  SlotCopy copy{sql, original.name};
  // History may have advanced since it was looked at, so only the copy's own position counts.
  const auto earliest = std::max(copy.position, capture.record.complete_from);
  // A stream that is reopened for a new type keeps its range.
  if (!plan.resolved) plan_replay(sql, config.slot, request, earliest, plan);
  if (request.follows && plan.start < earliest) {
    if (plan.resolved)
      log::warning("there is no history from LSN {} to {}, so any events there are not printed", plan.start.str(),
                   earliest.str());
    plan.start = earliest;
  }
  // PostgreSQL would start at the slot's position without a word, and the replay would seem complete.
  if (const auto wanted = std::min(plan.start, request.to.value_or(plan.start)); wanted < earliest) {
    throw Error{Fault::gap, fmt::format("history reaches back to LSN {}, not to {}", earliest.str(), wanted.str()),
                beyond_history(capture, plan)};
  }
  if (starts_by_time) require_reach(known, capture, plan);
  plan.resolved = true;

  auto decoder = decoder_config(sql, capture, types);
  decoder.tells_origins = plan.since || plan.until;
  auto reader = std::make_unique<SlotReader>(std::move(copy.replication), copy.name, capture.plugin, std::move(decoder),
                                             range_of(sql, config.slot, plan));
  reader->pause_at_new_tables({sql.server(), config.slot, roster});
  if (request.follows) {
    log::info("printing the events of slot {} as they commit, from LSN {}", original.name, plan.start.str());
  } else if (!request.only_looks) {
    log::info("replaying from LSN {} up to {}, out of slot {}", plan.start.str(), plan.end.str(), original.name);
  }
  return {std::move(reader), copy.name, for_mapping(capture.tables, capture.record),
          [slot = config.slot](PgConnection& connection, const Slot&, bool) {
            const auto record = find_record(connection, slot);
            if (const auto cause = record ? find_gap(connection, *record) : std::nullopt) throw gap_error(*cause);
          }};
}

}  // namespace

std::unique_ptr<Source> make_replay_source(PostgresAddress address, Duration check_interval, CaptureConfig capture,
                                           StoreNeeds store, const ReplayRequest& request,
                                           std::shared_ptr<ReplayPlan> plan) {
  return make_slot_source(std::move(address), {check_interval, Phase::cannot_resume},
                          [config = std::move(capture), store, request, shared = std::move(plan)](
                              PgConnection& sql, const std::set<Oid>& types) {
                            return open_replay(sql, types, config, store, request, *shared);
                          });
}

}  // namespace outbox
