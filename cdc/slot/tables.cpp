#include "cdc/slot/tables.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/suggestion.h"
#include "base/text.h"
#include "cdc/slot/bookkeeping.h"
#include "cdc/slot/roster.h"

namespace outbox {
namespace {

CapturedTable captured(const Table& table, TableNumber number) {
  CapturedTable result{{table}, {{table.name}, table.oid, number}, {table.name.schema, table.name.name}};
  result.is_there = table.oid != 0;
  return result;
}

/// After a rename, either name will do.
std::optional<std::size_t> match_of(const Selection& selection, const CapturedTable& table) {
  const auto match = selection.first_match(table.table.name);
  return match ? match : selection.first_match(table.streamed.names.back());
}

/// As `init` would add them.
void add_unjoined(PgConnection& sql, const Selection& selection, CapturedTables& tables) {
  auto matching = selection.find_tables(sql);
  for (const auto oid : oids_of(tables)) matching.erase(oid);
  std::vector<Oid> oids;
  oids.reserve(matching.size());
  for (const auto& [oid, name] : matching) oids.push_back(oid);
  for (const auto& [oid, found] : read_tables(sql, oids)) {
    auto& table = tables.emplace_back(captured(found, tables.empty() ? 1 : tables.back().streamed.number + 1));
    table.has_joined = false;
    table.outbox.label = found.name.str();
    table.outbox.id_prefix = table.outbox.label + ":";
  }
}

CapturedTables list_several(PgConnection& sql, const CaptureConfig& config, bool has_roster) {
  if (!has_roster && config.choice != TableChoice::preview) {
    throw Error{Fault::config, fmt::format("slot {} is not set up for several tables", config.slot),
                fmt::format("stop any relay that holds it, and run {}", suggest("init"))};
  }
  auto tables = has_roster ? read_roster(sql, config.slot) : CapturedTables{};
  if (config.choice == TableChoice::every) return tables;
  const Selection selection{sql, config.tables};
  for (auto& table : tables) {
    // What a table that is gone left in the slot is delivered, even if the settings no longer name it.
    table.outbox.is_chosen =
        match_of(selection, table) || (config.choice == TableChoice::whole_slot && !table.is_there);
    if (table.outbox.is_chosen || config.choice != TableChoice::whole_slot) continue;
    throw Error{
        Fault::config,
        fmt::format("slot {} also serves table {}, which these settings leave out", config.slot, table.outbox.label),
        fmt::format("give{}; to take the table out of the slot, run {}", flags_for_slot(sql, config.slot),
                    suggest("init --accept-gap"))};
  }
  if (config.choice == TableChoice::preview) add_unjoined(sql, selection, tables);
  return tables;
}

/// Tenants' tables are alike, and the name of a table has no bearing on whether it fits.
using MappingCache = std::map<std::pair<std::optional<std::size_t>, Layout>, MappedColumns>;

void map_table(const CaptureConfig& config, CapturedTable& table, MappingCache& cache) {
  const auto name = table.table.name.str();
  if (!table.table.ordinary && !table.table.partitioned)
    throw Error{Fault::config, name + " is not a table", "give --table the table that the inserts go to"};
  auto outbox = table.outbox;
  outbox.accepted = table.columns.layout;
  try {
    const auto [known, is_new] = cache.try_emplace({outbox.section, outbox.accepted});
    if (is_new) known->second = config.map_columns(outbox);
    table.mapped = known->second;
  } catch (const Error& error) {
    throw Error{error.fault(), fmt::format("table {}: {}", name, error.cause()),
                error.remedy() +
                    (outbox.label.empty() ? "" : "; an [[outbox]] section in the file sets that for this table alone")};
  }
  if (!table.has_joined) table.outbox.has_uuids = table.columns.uuids.contains(table.mapped.id);
}

}  // namespace

CapturedTables list_tables(PgConnection& sql, const CaptureConfig& config) {
  const auto record = find_record(sql, config.slot);
  const bool has_roster = record && record->capture.has_several_tables();
  CapturedTables tables;
  if (has_roster || config.names_several()) {
    tables = list_several(sql, config, has_roster);
  } else if (const auto name = config.sole_table()) {
    tables.push_back(captured(find_table(sql, *name).value_or(Table{*name}), 0));
  }
  const Selection sections{sql, config.sections};
  for (auto& table : tables) table.outbox.section = match_of(sections, table);
  return tables;
}

// Some at a time, so that the catalog's answer stays small.
void map_tables(PgConnection& sql, const CaptureConfig& config, std::span<CapturedTable> tables) {
  constexpr std::size_t kMostAtOnce = 1000;
  MappingCache cache;
  while (!tables.empty()) {
    const auto some = tables.first(std::min(tables.size(), kMostAtOnce));
    tables = tables.subspan(some.size());
    std::vector<Oid> oids;
    for (const auto& table : some) {
      if (table.is_read()) oids.push_back(table.table.oid);
    }
    auto columns = read_columns(sql, oids);
    for (auto& table : some) {
      // A tenant may be dropped at any moment.
      if (table.is_read() && !table.outbox.label.empty() && !columns.contains(table.table.oid)) table.is_there = false;
      if (!table.is_read()) continue;
      table.columns = std::move(columns[table.table.oid]);
      map_table(config, table, cache);
    }
  }
}

CapturedTables require_tables(PgConnection& sql, const CaptureConfig& config) {
  auto tables = list_tables(sql, config);
  if (tables.size() == 1 && tables.front().outbox.label.empty() && !tables.front().is_there)
    throw missing_table(config, tables.front().table.name);
  map_tables(sql, config, tables);
  return tables;
}

Error missing_table(const CaptureConfig& config, const TableName& name) {
  return {Fault::config, fmt::format("table {} does not exist", name.str()),
          R"(check --table (a name with capitals needs double quotes: '"Outbox"'), or make the table with )" +
              suggest("init --create-table") +
              std::string{config.message_prefix.empty() ? "" : "; for logical messages alone, give --table ''"}};
}

void require_some_table(const CaptureConfig& config, const CapturedTables& tables) {
  const auto is_chosen = [](const CapturedTable& table) { return table.outbox.is_chosen; };
  if (tables.empty() || config.tables.empty() || std::ranges::any_of(tables, is_chosen)) return;
  throw Error{Fault::config, fmt::format("--table selects none of the tables of slot {}", config.slot),
              fmt::format("it has {}; a new table has to be added with init first",
                          table_and_more(tables.front().outbox.label, tables.size()))};
}

std::vector<Oid> oids_of(const CapturedTables& tables) {
  std::vector<Oid> oids;
  for (const auto& table : tables) {
    if (table.is_there) oids.push_back(table.table.oid);
  }
  return oids;
}

OutboxTables for_mapping(const CapturedTables& tables) {
  OutboxTables all;
  for (const auto& table : tables) (all[table.streamed.number] = table.outbox).accepted = table.columns.layout;
  return all;
}

std::string count_tables(const CapturedTables& tables) {
  const auto count = std::ranges::count_if(tables, &CapturedTable::is_there);
  return fmt::format("{} table{}", count, count == 1 ? "" : "s");
}

std::string table_and_more(const std::string& first, std::size_t count) {
  return count > 1 ? fmt::format("table {} (and {} more)", first, count - 1) : "table " + first;
}

std::vector<std::string> describe_mappings(const CapturedTables& tables) {
  std::map<std::string_view, std::vector<const CapturedTable*>> alike;
  for (const auto& table : tables) {
    if (table.is_read()) alike[table.mapped.description].push_back(&table);
  }
  std::vector<std::string> lines;
  for (const auto& [description, same] : alike) {
    const auto& label = same.front()->outbox.label;
    lines.push_back(label.empty() ? std::string{description}
                                  : fmt::format("{}: {}", table_and_more(label, same.size()), description));
  }
  return lines;
}

UnrelayedTables find_unrelayed(PgConnection& sql, const Selection& selection, std::span<const Oid> joined) {
  auto matching = selection.find_tables(sql);
  for (const auto oid : joined) matching.erase(oid);
  if (matching.empty()) return {};
  return {matching.size(), Error{Fault::config,
                                 table_and_more(matching.begin()->second.str(), matching.size()) +
                                     " matches --table, but is not being relayed",
                                 "add it with " + suggest("init --only postgres")}};
}

std::string advise_backfill(const TableName& table) {
  return fmt::format("table {} took rows before it joined the slot, and those are not in the stream; send them with {}",
                     table.str(), suggest("backfill --table " + shell_word(table.str()) + " --all"));
}

}  // namespace outbox
