#include "bench/report.h"

#include <fmt/core.h>

#include <algorithm>

namespace outbox::bench {
namespace {

/// Three digits, or whole hundreds from where three digits would round to 1e+03.
std::string shown(double value) {
  return value >= 999.5 ? fmt::format("{:.0f}00", value / 100) : fmt::format("{:.3g}", value);
}

}  // namespace

void Report::add(const std::string& measure, const std::string& unit, double value, Target target) {
  fmt::print(stderr, "{}: {} {}\n", measure, shown(value), unit);
  auto found =
      std::ranges::find_if(measures_, [&](const Measure& each) { return each.name == measure && each.unit == unit; });
  if (found == measures_.end()) found = measures_.insert(found, {measure, unit, target});
  found->values.insert(std::ranges::upper_bound(found->values, value), value);
}

std::string Report::Measure::verdict() const {
  if (!target.at_least && !target.at_most) return "";
  const auto meets = [&](double value) {
    return value >= target.at_least.value_or(value) && value <= target.at_most.value_or(value);
  };
  return fmt::format("{} {}: {} ({} of {})", target.at_least ? "≥" : "≤",
                     shown(target.at_least ? *target.at_least : *target.at_most),
                     meets(median()) ? "met" : "**missed**", std::ranges::count_if(values, meets), values.size());
}

std::string Report::markdown() const {
  std::string table = "| Measure | Median | Range | Target (rounds that met it) |\n|---|---|---|---|\n";
  for (const auto& measure : measures_) {
    const auto range =
        measure.values.size() == 1 ? "one run" : shown(measure.values.front()) + " to " + shown(measure.values.back());
    table += fmt::format("| {} | {} {} | {} | {} |\n", measure.name, shown(measure.median()), measure.unit, range,
                         measure.verdict());
  }
  return table;
}

std::string Report::chart(const std::string& title, const std::string& unit) const {
  constexpr int kLeft = 250;
  constexpr int kRowHeight = 28;
  constexpr double kWidest = 380;
  auto rows = measures_;
  std::erase_if(rows, [&](const Measure& measure) { return measure.unit != unit; });
  double largest = 0;
  for (const auto& row : rows) largest = std::max(largest, row.values.back());

  std::string bars;
  int top = 44;
  for (const auto& row : rows) {
    const auto x = [&](double value) { return kLeft + value / largest * kWidest; };
    const auto* colour = row.name.find("relay") == std::string::npos ? "#b8c2cc" : "#3b82c4";
    bars += fmt::format(R"(<text x="{}" y="{}" text-anchor="end">{}</text>)", kLeft - 8, top + 15, row.name);
    bars += fmt::format(R"(<rect x="{}" y="{}" width="{:.0f}" height="20" fill="{}"/>)", kLeft, top,
                        x(row.median()) - kLeft, colour);
    bars += fmt::format(R"(<path d="M{:.0f} {}H{:.0f}" stroke="#222"/>)", x(row.values.front()), top + 10,
                        x(row.values.back()));
    bars +=
        fmt::format("<text x=\"{:.0f}\" y=\"{}\">{}</text>\n", x(row.values.back()) + 6, top + 15, shown(row.median()));
    top += kRowHeight;
  }
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="#fff"/><text x="12" y="24" font-size="15">{}</text>
{}</svg>
)",
      top + 8, title, bars);
}

}  // namespace outbox::bench
