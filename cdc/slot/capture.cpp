#include "cdc/slot/capture.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/suggestion.h"
#include "base/text.h"

namespace outbox {
namespace {

/// After a rename, either name will do.
std::optional<std::size_t> match_of(const Selection& selection, const CapturedTable& table) {
  const auto match = selection.first_match(table.table.name);
  return match ? match : selection.first_match(table.streamed.names.back());
}

std::map<Oid, TableName> find_unjoined(PgConnection& sql, const Selection& selection, const CapturedTables& tables) {
  auto matching = selection.find_tables(sql);
  for (const auto oid : oids_of(tables)) matching.erase(oid);
  return matching;
}

/// As outbox_relay.write_table() would add them.
void add_unjoined(PgConnection& sql, const std::map<Oid, TableName>& unjoined, bool names_tables,
                  CapturedTables& tables) {
  std::vector<Oid> oids;
  oids.reserve(unjoined.size());
  for (const auto& [oid, name] : unjoined) oids.push_back(oid);
  TableNumber number = tables.empty() ? 0 : tables.back().streamed.number;
  for (const auto& [oid, found] : read_tables(sql, oids)) {
    const auto& name = found.name;
    tables.push_back({{found},
                      {{name}, oid, names_tables ? ++number : 0},
                      {.schema = name.schema, .name = name.name, .id_prefix = names_tables ? name.str() + ":" : ""},
                      true,
                      false});
  }
}

void require_all_chosen(PgConnection& sql, const CaptureConfig& config, const CapturedTables& tables,
                        bool names_tables) {
  const auto left_out = std::ranges::find(tables, false, [](const auto& table) { return table.outbox.is_chosen; });
  if (!names_tables && (left_out != tables.end() || tables.size() < config.tables.size())) {
    throw set_up_otherwise(config.slot, "table", tables.empty() ? "" : tables.front().table.name.str(),
                           config.tables.empty() ? "" : config.tables.front().str());
  }
  if (left_out == tables.end()) return;
  throw Error{Fault::config,
              fmt::format("slot {} also serves table {}, which these settings leave out", config.slot,
                          left_out->table.name.str()),
              fmt::format("give{}; to take the table out of the slot, run {}", flags_for_slot(sql, config.slot),
                          suggest("init --accept-gap"))};
}

void choose_tables(PgConnection& sql, const CaptureConfig& config, bool names_tables, CapturedTables& tables) {
  using enum TableChoice;
  if (config.choice == every) return;
  const Selection selection{sql, config.tables};
  // What a table that is gone left in the slot is delivered, even if the settings no longer name it.
  for (auto& table : tables)
    table.outbox.is_chosen = match_of(selection, table) || (config.choice == whole_slot && !table.is_there);
  if (config.choice == whole_slot) return require_all_chosen(sql, config, tables, names_tables);
  // A slot's only table has no name in its ids, so any other can stand in for it, as in a backfill of an older one.
  const bool wants_another = !names_tables && (tables.empty() || !tables.front().outbox.is_chosen);
  if (!wants_another && (config.choice == some || (config.choice == by_name && names_tables))) return;
  const auto unjoined = find_unjoined(sql, selection, tables);
  if (wants_another || (!names_tables && !unjoined.empty())) tables.clear();
  add_unjoined(sql, unjoined, names_tables, tables);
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
  const bool is_named = record && record->names_tables;
  auto tables = record ? read_roster(sql, config.slot) : CapturedTables{};
  const auto wanted = record ? config : config.choosing(TableChoice::preview);
  choose_tables(sql, wanted, is_named || config.names_several(), tables);
  if (is_named || (wanted.choice == TableChoice::preview && config.names_several())) {
    for (auto& table : tables) table.outbox.label = table.streamed.names.back().str();
  } else if (tables.empty() && config.tables.size() == 1 && !config.names_several() &&
             config.choice != TableChoice::every) {
    throw missing_table(config, config.tables.front().text);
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
      if (table.is_read() && !columns.contains(table.table.oid)) table.is_there = false;
      if (!table.is_read()) continue;
      table.columns = std::move(columns[table.table.oid]);
      map_table(config, table, cache);
    }
  }
}

CapturedTables require_tables(PgConnection& sql, const CaptureConfig& config) {
  auto tables = list_tables(sql, config);
  map_tables(sql, config, tables);
  return tables;
}

Error missing_table(const CaptureConfig& config, const TableName& name) {
  return {Fault::config, fmt::format("table {} does not exist", name.str()),
          R"(check --table (a name with capitals needs double quotes: '"Outbox"'), or make the table with )" +
              suggest("init --create-table") +
              std::string{config.message_prefix.empty() ? "" : "; for logical messages alone, give --table ''"}};
}

Error set_up_otherwise(const std::string& slot, std::string_view object, const std::string& was,
                       const std::string& is) {
  return {
      Fault::config, fmt::format("slot {} was set up for {} {}, not {}", slot, object, cite(was), cite(is)),
      fmt::format("correct --{0} or --slot; to change the slot's {0}, run {1}", object, suggest("init --accept-gap"))};
}

void require_some_table(const CaptureConfig& config, const CapturedTables& tables) {
  const auto is_chosen = [](const CapturedTable& table) { return table.outbox.is_chosen; };
  if (tables.empty() || config.tables.empty() || std::ranges::any_of(tables, is_chosen)) return;
  throw Error{Fault::config, fmt::format("--table selects none of the tables of slot {}", config.slot),
              fmt::format("it has {}; a new table has to be added with init first",
                          table_and_more(tables.front().table.name.str(), tables.size()))};
}

std::vector<Oid> oids_of(const CapturedTables& tables) {
  std::vector<Oid> oids;
  for (const auto& table : tables) {
    if (table.is_there) oids.push_back(table.table.oid);
  }
  return oids;
}

OutboxTables for_mapping(const CapturedTables& tables, const std::optional<SlotRecord>& record) {
  OutboxTables all;
  for (const auto& table : tables) (all[table.streamed.number] = table.outbox).accepted = table.columns.layout;
  all[0].source_id = record ? record->source_id : "";
  return all;
}

std::string describe_tables(const CapturedTables& tables) {
  const auto count = std::ranges::count_if(tables, &CapturedTable::is_there);
  if (count != 1) return fmt::format("{} tables", count);
  return "table " + std::ranges::find_if(tables, &CapturedTable::is_there)->table.name.str();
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

UnrelayedTables find_unrelayed(PgConnection& sql, const Selection& selection, const std::string& slot,
                               const CapturedTables& tables) {
  auto matching = find_unjoined(sql, selection, tables);
  // A table may have joined since `tables` were read, in the very transaction that made it.
  if (!matching.empty()) {
    for (const auto oid : oids_of(read_roster(sql, slot))) matching.erase(oid);
  }
  if (matching.empty()) return {};
  return {matching.size(), Error{Fault::config,
                                 table_and_more(matching.begin()->second.str(), matching.size()) +
                                     " matches --table, but is not being relayed",
                                 "add it with " + suggest("init --only postgres")}};
}

std::string advise_backfill(const TableName& table) {
  return fmt::format("table {} took rows before it joined the slot, and those are not sent; send them with {}",
                     table.str(), suggest("backfill --table " + shell_word(table.str()) + " --all"));
}

}  // namespace outbox
